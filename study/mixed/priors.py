"""The mixed model's priors. They apply to logs, logits and standardised variables, so no unit changes them."""

from dataclasses import dataclass

from ..io.arguments import Positive


@dataclass(frozen=True)
class Priors:
    """On the logit scale, where effects are larger, `slope_sd`, `sigma_sd` and `group_sd` count double."""

    intercept_sd: Positive = 5.0
    """Normal, for the linear predictor at the covariates' means."""
    slope_sd: Positive = 1.0
    """Normal, for the effect of one SD along any direction among the covariates."""
    sigma_sd: Positive = 1.0
    """Half-normal, for the SD among observations."""
    group_sd: Positive = 1.0
    """Half-normal, for the SD of each random intercept, and of each random slope on a standardised covariate."""
    lkj_shape: Positive = 2.0
    """LKJ, for the correlations of a group's effects. 1 is uniform."""
    zero_sd: Positive = 2.5
    """Normal, for the logit of the chance of an extra zero, and for its slopes."""
    log_shape_sd: Positive = 1.5
    """Normal, for the log of the gamma shape of intervals."""
    outcome_sd: Positive = 2.5
    """Normal for the standardised outcome's mean and slopes, and half-normal for its SD."""
    correlation_shape: Positive = 1.0
    """Symmetric beta, for the correlation of outcome and rate. 1 is uniform."""
