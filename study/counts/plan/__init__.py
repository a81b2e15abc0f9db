"""Plan a study of counts."""
