"""The movement study: how pooling animals improves the inference of behavioural states (Jonsen 2016)."""

from .studies.catalogue import ROAMING, STUDY

__all__ = ["ROAMING", "STUDY"]
