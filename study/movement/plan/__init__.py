"""Plan a tracking study."""
