"""Fit a user's counts."""
