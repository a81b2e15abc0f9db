"""Behavioural counts and their stochastic error (Pick et al., "Counter culture")."""

from .studies.catalogue import REPEATABILITY, STUDY

__all__ = ["REPEATABILITY", "STUDY"]
