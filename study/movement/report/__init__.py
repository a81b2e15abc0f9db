"""The page about a fit of tracks."""
