"""Fit a user's tracks."""
