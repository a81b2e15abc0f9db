"""What the usual Gaussian analysis of count / exposure would have said."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.sparse.linalg import splu
from scipy.special import ndtri

from ...definition import INTERVAL, Estimate, Estimates
from ...mixed.links import Log
from ..data.posing import CountData, PosedOutcome


class GaussianFit(NamedTuple):
    coefficients: np.ndarray
    covariance: np.ndarray
    group_variances: np.ndarray
    residual_variance: float


def fit_reml(response: np.ndarray, design: np.ndarray, levels: Sequence[np.ndarray] = ()) -> GaussianFit:
    """A linear model with random intercepts, by restricted maximum likelihood (Bates et al. 2015, section 3.4)."""
    columns, freedom = np.column_stack([design, response]), len(response) - design.shape[1]
    products, sizes = columns.T @ columns, [level.max() + 1 for level in levels]
    if levels:
        indicators = sparse.hstack([sparse.eye_array(n, format="csr")[at] for n, at in zip(sizes, levels, strict=True)])
        crossings, sums = (indicators.T @ indicators).tocsc(), indicators.T @ columns

    def profile(ratios: np.ndarray) -> tuple[float, GaussianFit]:
        """The deviance and the fit, given each group's variance relative to the residual one."""
        weighted, log_determinant = products, 0.0
        if levels:
            scale = sparse.diags_array(np.repeat(np.sqrt(ratios), sizes))
            system = (scale @ crossings @ scale + sparse.eye_array(sum(sizes))).tocsc()
            factors = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
            weighted = products - (scale @ sums).T @ factors.solve(scale @ sums)
            log_determinant = np.log(factors.U.diagonal()).sum()
        inverse = np.linalg.pinv(weighted[:-1, :-1], hermitian=True)
        coefficients = inverse @ weighted[:-1, -1]
        variance = max(weighted[-1, -1] - coefficients @ weighted[:-1, -1], 1e-15 * products[-1, -1]) / freedom
        deviance = log_determinant + np.linalg.slogdet(weighted[:-1, :-1])[1] + freedom * np.log(variance)
        return deviance, GaussianFit(coefficients, variance * inverse, variance * ratios, variance)

    ratios = np.full(len(levels), 0.3)
    if levels:
        options = {"ftol": 1e-11, "eps": 1e-6, "maxfun": 500}
        best = minimize(
            lambda x: profile(np.expm1(x))[0] / freedom, ratios, bounds=[(0, 20)] * len(levels), options=options
        )
        ratios = np.expm1(best.x)
    return profile(ratios)[1]


def _coefficients(fit: GaussianFit, to_coefficients: np.ndarray) -> Estimate:
    estimate = to_coefficients @ fit.coefficients
    sd = np.sqrt(np.diag(to_coefficients @ fit.covariance @ to_coefficients.T))
    return Estimate(estimate, sd, *(estimate + ndtri(level) * sd for level in INTERVAL))


def naive_estimates(data: CountData) -> Estimates:
    """None where that analysis is no rival: for other kinds of response, and for random slopes."""
    if not isinstance(data.family.link, Log) or any(group.slopes for group in data.groups):
        return {}
    rate = data.response / data.exposure
    fit = fit_reml(rate, data.covariates.design, [group.level for group in data.groups])
    fixed = fit.coefficients[1:] @ fit.coefficients[1:]
    total = fixed + fit.group_variances.sum() + fit.residual_variance
    estimates = {
        "coefficient_naive": _coefficients(fit, data.covariates.to_coefficients),
        "cv_naive": Estimate(rate.std(ddof=1) / rate.mean()),
    }
    if data.groups:
        estimates["repeatability_naive"] = Estimate(fit.group_variances / total)
        estimates["cv_b_naive"] = Estimate(np.sqrt(fit.group_variances) / rate.mean())
    if len(fit.coefficients) > 1:
        estimates["r2_naive"] = Estimate(fixed / total)
    return estimates | (_outcome_estimates(data, data.outcome) if data.outcome else {})


def observed_rates(data: CountData, outcome: PosedOutcome) -> np.ndarray:
    return np.bincount(outcome.unit, data.response) / np.bincount(outcome.unit, data.exposure)


def _outcome_estimates(data: CountData, outcome: PosedOutcome) -> Estimates:
    rate = observed_rates(data, outcome)
    spread = rate.std(ddof=1) or 1.0
    fit = fit_reml(outcome.values, np.column_stack([outcome.covariates.design, rate / spread]))
    explained = fit.coefficients[-1] ** 2
    return {
        "outcome_coefficient_naive": _coefficients(fit, block_diag(outcome.covariates.to_coefficients, 1 / spread)),
        "outcome_r2_naive": Estimate(explained / (explained + fit.residual_variance)),
    }
