import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from study.engines.terms import log_terms

COUNTS, BITS = np.array([0, 1, 3, 7, -1]), np.array([0, 1, 1, 0, 2])


def total(distribution, value):
    return log_terms({"fn": distribution, "value": value, "scale": None}).sum()


@pytest.mark.filterwarnings("ignore:Out-of-support")
@pytest.mark.parametrize(
    ("family", "values", "parameters"),
    [
        (lambda logit: dist.Bernoulli(logits=logit), BITS, [-800.0, -2.0, 0.0, 30.0]),
        (lambda chance: dist.Bernoulli(chance), BITS, [0.0, 0.3, 1.0]),
        (lambda logit: dist.Binomial(5, logits=logit), COUNTS, [-40.0, 0.0, 1.5]),
        (lambda chance: dist.Binomial(5, chance), COUNTS, [0.0, 0.3, 1.0]),
        (dist.Poisson, COUNTS, [0.0, 0.3, 1e4]),
    ],
)
def test_the_smooth_densities_equal_numpyros_and_have_derivatives(family, values, parameters):
    def both(parameter, value):
        def ours(parameter):
            return total(family(parameter), value)

        return ours(parameter), family(parameter).log_prob(value), jax.grad(jax.grad(ours))(parameter)

    ours, theirs, bends = jax.jit(jax.vmap(jax.vmap(both, (None, 0)), (0, None)))(jnp.array(parameters), values)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12)
    assert np.isfinite(bends).all()


@pytest.mark.parametrize("shape", [0.01, 1, 30.0])
def test_the_beta_binomial_is_scipys(shape):
    counts = np.arange(6)
    expected = stats.betabinom(5, shape, 2).logpmf(counts).sum()
    assert total(dist.BetaBinomial(shape, 2, 5), counts) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("shape", [0.01, 3.0, 1e5, 1e7, 1e18])
def test_the_negative_binomial_is_scipys_and_nears_the_poisson(shape):
    counts = np.array([0, 1, 4, 30])
    exact = stats.nbinom(shape, shape / (shape + 2.5)) if shape < 1e10 else stats.poisson(2.5)
    assert total(dist.NegativeBinomial2(2.5, shape), counts) == pytest.approx(exact.logpmf(counts).sum(), rel=1e-8)


def test_a_logit_of_zero_has_its_true_slope_and_curvature():
    def density(logit):
        return total(dist.Bernoulli(logits=logit), 1)

    assert (jax.grad(density)(0.0), jax.grad(jax.grad(density))(0.0)) == (0.5, -0.25)


def test_masks_scales_and_events_combine_as_in_numpyro():
    mask, scale = np.array([True, False, True]), np.array([1.0, 2, 3])
    distribution = dist.Normal(np.arange(4.0), 2).to_event(1).expand([3]).mask(mask)
    value = np.where(mask[:, None], np.arange(12.0).reshape(3, 4), np.nan)
    terms = log_terms({"fn": distribution, "value": value, "scale": scale})
    assert terms.shape == (3, 4)
    np.testing.assert_allclose(terms.sum(1), scale * distribution.log_prob(value))
