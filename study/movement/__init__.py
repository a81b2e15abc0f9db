"""The movement study: how pooling animals improves the inference of behavioural states (Jonsen 2016)."""

from .studies.catalogue import STUDY

__all__ = ["STUDY"]
