"""The priors of every count model. They apply to logs and to standardised variables, so no unit changes them."""

from dataclasses import dataclass

from ..io.arguments import Positive


@dataclass(frozen=True)
class Priors:
    intercept_sd: Positive = 5.0
    """Normal, for the log of the mean count."""
    slope_sd: Positive = 1.0
    """Normal, for the effect on the log rate of one SD along any direction among the covariates."""
    sigma_sd: Positive = 1.0
    """Half-normal, for the SD of log rates among observations."""
    group_sd: Positive = 1.0
    """Half-normal, for the SD of each random intercept."""
    log_shape_sd: Positive = 1.5
    """Normal, for the log of the gamma shape of intervals."""
    outcome_sd: Positive = 2.5
    """Normal for the standardised outcome's mean and slopes, and half-normal for its SD."""
    correlation_shape: Positive = 1.0
    """Symmetric beta, for the correlation of outcome and rate. 1 is uniform."""
