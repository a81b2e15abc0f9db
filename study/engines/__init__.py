"""Ways to fit any NumPyro model: arrays in, estimates out."""

from .base import Engine, Target
from .laplace import Auto, Laplace
from .ml import MaximumLikelihood
from .nuts import Nuts
from .reml import Reml

ENGINES = (Auto(), Nuts(), Laplace(), MaximumLikelihood(), Reml())

__all__ = ["ENGINES", "Auto", "Engine", "Laplace", "MaximumLikelihood", "Nuts", "Reml", "Target"]
