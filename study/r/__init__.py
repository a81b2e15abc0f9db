"""Methods written in R."""
