"""Jonsen's simulation studies."""
