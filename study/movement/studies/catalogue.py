"""The built-in study: its methods, its scores and its figure."""

from functools import partial
from typing import Any, get_args

import numpy as np

from ...definition import Data, Estimate, Estimates, Study
from ...methods import Model
from ..gibbs.engine import Gibbs
from ..model import Pooling, Switching
from ..process import Walk
from ..simulator import check, from_prior, simulate
from . import roaming as of_roaming


def score(estimates: Estimates, truth: Data) -> Estimates:
    """Replace the posterior mean states by each track's `state_rmse` and `kappa`.

    A track's first location is left out, since no step leads to it.
    """
    scored = {name: estimate for name, estimate in estimates.items() if name != "state"}
    if "state" not in estimates:
        return scored
    state = Estimate(*np.broadcast_arrays(*estimates["state"]))
    fitted, true = state.estimate[..., 1:], np.asarray(truth["state"])[..., 1:]
    # A state that is certain in all but a few draws has no usable R-hat, so the parameters speak for the fit.
    verdicts = [np.asarray(estimates[name].converged).reshape(len(fitted), -1) for name in scored]
    converged = np.all(np.broadcast_arrays(*verdicts), axis=0) if verdicts else state.converged.all(-1)
    rmse = np.sqrt(((fitted - true) ** 2).mean(-1))
    kappa = np.where(np.isfinite(rmse), cohens_kappa(fitted > 1.5, true > 1), np.nan)
    for name, value in (("state_rmse", rmse), ("kappa", kappa)):
        scored[name] = Estimate(*np.broadcast_arrays(*Estimate(value, converged=converged)))
    return scored


def cohens_kappa(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Agreement beyond chance of two yes-or-no series along the last axis; 1 where both are one constant."""
    share, other = first.mean(-1), second.mean(-1)
    differing, by_chance = (first != second).mean(-1), share * (1 - other) + other * (1 - share)
    return 1 - np.divide(differing, by_chance, out=np.zeros_like(by_chance), where=by_chance > 0)


def _method(model: Switching, terms: int = 0) -> Model:
    names = Walk(model.states, model.roaming, terms).names
    levels = ("population", "variation") if model.pooling == "hierarchical" else ()
    quantities = *names, "state", *(f"{level}_{name}" for level in levels for name in names)
    return Model(model, Gibbs(), quantities=quantities, generate=partial(from_prior, model))


def roaming(pooling: Pooling, states: int = 2, terms: int = 0) -> Model:
    """The model of real fits. It reports the slopes of so many covariates."""
    return _method(Switching(pooling, states, roaming=True), terms)


METHODS = {pooling: _method(Switching(pooling)) for pooling in get_args(Pooling)}


def state_rmse_boxes(store: Any) -> Any:
    from . import figure  # workers have no use for matplotlib

    return figure.state_rmse_boxes(store)


STUDY = Study(simulate, METHODS, check=check, score=score, pooled=True, figures=(state_rmse_boxes,))
ROAMING = Study(
    of_roaming.simulate,
    {
        f"{pooling}{suffix}": roaming(pooling, states, terms=1)
        for states, suffix in ((2, ""), (3, "_three"))
        for pooling in METHODS
    },
    check=of_roaming.check,
    score=score,
    pooled=True,
)
