"""The built-in studies: their simulators, methods and figures."""

from functools import partial
from typing import Any

from ...definition import Study
from ...methods import Model
from ..gibbs.engine import Gibbs
from ..model import Pooling, Switching
from ..process import PARAMETERS
from ..simulator import check, from_prior, simulate
from .scoring import score

_OF_POPULATION = tuple(f"{level}_{name}" for level in ("population", "variation") for name in PARAMETERS)


def _method(pooling: Pooling, *quantities: str) -> Model:
    model = Switching(pooling)
    return Model(model, Gibbs(), quantities=(*PARAMETERS, "state", *quantities), generate=partial(from_prior, model))


METHODS = {
    "separate": _method("separate"),
    "joint": _method("joint"),
    "hierarchical": _method("hierarchical", *_OF_POPULATION),
}


def state_rmse_boxes(store: Any) -> Any:
    from . import figure  # workers have no use for matplotlib

    return figure.state_rmse_boxes(store)


STUDY = Study(simulate, METHODS, check=check, score=score, pooled=True, figures=(state_rmse_boxes,))
