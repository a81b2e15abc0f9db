import jax
import numpy as np
import pytest

from study.counts import REPEATABILITY


def simulate(count, **factors):
    keys = jax.random.split(jax.random.key(0), count)
    return keys, jax.jit(jax.vmap(lambda key: REPEATABILITY.simulate(key, 10.0, 0.3, 0.5, **factors)[0]))(keys)


@pytest.fixture(scope="module")
def replicates():
    return simulate(200, n_individuals=100)


def test_the_gaussian_model_finds_the_papers_observed_repeatability(replicates):
    assert REPEATABILITY.methods["lmm"].fit(*replicates)["repeatability"].estimate.mean() == pytest.approx(
        0.237, abs=0.015
    )


@pytest.mark.slow
def test_the_poisson_model_finds_the_expected_one(replicates):
    fit = REPEATABILITY.methods["glmm"].fit(*replicates)
    assert fit["repeatability"].converged.all()
    assert fit["repeatability"].estimate.mean() == pytest.approx(0.5, abs=0.04)
    for name, truth in {"repeatability": 0.5, "cv_b": np.sqrt(np.log(1.045)), "expected_cv": 0.3}.items():
        assert np.mean((fit[name].lower < truth) & (truth < fit[name].upper)) == pytest.approx(0.95, abs=0.045)
