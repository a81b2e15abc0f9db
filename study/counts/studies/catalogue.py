"""The built-in studies: their simulators, methods and figures."""

from functools import partial
from typing import TYPE_CHECKING

from ...definition import Study
from ...engines import Laplace, MaximumLikelihood
from ...methods import Compiled, Model
from ...mixed.families import NegativeBinomialFamily, PoissonLogNormalFamily
from . import models, repeatability
from .simulator import simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ...store.reading import Store

# Each model has one mode, says where to start, and has its latent rates integrated out already.
_ML = MaximumLikelihood(starts=1, intervals="wald")
_posterior = partial(
    Model, engine=Laplace(starts=1), integrate=(), quantities=("r2", "expected_cv"), medians=("expected_cv",)
)
_repeated = partial(_posterior, quantities=tuple(repeatability.QUANTITIES))


def estimates_by_mean(store: Store) -> Figure | None:
    from . import figure  # workers have no use for matplotlib

    return figure.estimates_by_mean(store)


STUDY = Study(
    simulate,
    {
        "lm": Compiled(models.lm),
        "glmm_ml": models.ForThePopulation(models.glmm_as_in_lme4, _ML, integrate=(), quantities=("r2", "expected_cv")),
        "glmm": _posterior(models.glmm),
        "lm_predictor": Compiled(models.lm_predictor),
        "mem": _posterior(models.measurement_error, generate=models.generate_measurement_error),
        "moments": Compiled(models.moments),
        "negative_binomial": _posterior(models.negative_binomial),
    },
    figures=(estimates_by_mean,),
)

REPEATABILITY = Study(
    repeatability.simulate,
    {
        "lmm": Compiled(repeatability.lmm),
        "glmm": _repeated(**repeatability.model_of(PoissonLogNormalFamily())),
        "negative_binomial": _repeated(**repeatability.model_of(NegativeBinomialFamily())),
    },
)
