import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special

from study.engines import Target
from study.engines.density import has_one_mode, is_gaussian
from study.engines.smooth import FUNCTIONS
from study.engines.staged import Staged
from study.engines.unconstrained import Case
from study.engines.views import View, pick, sum_by

REPEATED, TILED = np.arange(4).repeat(3), np.tile(np.arange(3), 4)


@pytest.mark.parametrize("seed", range(20))
def test_a_view_is_found_for_any_broadcast_stretch_and_picks_and_sums_as_its_indices_do(seed):
    generator = np.random.default_rng(seed)
    shape, repeats = generator.integers(1, 4, (2, 3))
    stretch = (seed + np.arange(shape.prod()).reshape(shape))[..., None, None]
    index = np.broadcast_to(stretch, (*shape, *repeats[:2])).transpose(generator.permutation(5)).ravel()
    view, source, values = View.of(index), generator.normal(size=(2, 50)), generator.normal(size=len(index))
    picked, sums = jax.jit(lambda: (pick(jnp.asarray(source), view), sum_by(jnp.asarray(values), view, 50)))()
    np.testing.assert_array_equal(picked, source[:, index])
    np.testing.assert_allclose(sums, np.bincount(index, values, 50), atol=1e-12)


@pytest.mark.parametrize("index", [[0, 0, 1, 1, 2], [0, 1, 0, 1, 1, 0], [0, 2, 4], [3, 2, 1], [0, 1, 1, 2], [-1, 0]])
def test_an_irregular_index_has_no_view(index):
    assert View.of(np.array(index)) is None


@pytest.mark.parametrize(
    ("take", "is_view"),
    [
        (lambda array, index: array[index], True),
        (lambda array, index: array[index, 2], True),
        (lambda array, index: array[1, :, index], True),
        (lambda array, index: array[:, index + 1], True),
        (lambda array, index: array[index.reshape(2, 6) * 1], False),
        (lambda array, index: array[REPEATED, TILED], True),
        (lambda array, index: array[index - 4], True),
        (lambda array, index: array[index + 2], False),
        (lambda array, index: array[2 * index // 3], False),
    ],
)
def test_staging_keeps_values_and_derivatives_and_needs_no_gather_for_a_regular_index(take, is_view):
    def function(array, fixed):
        return jnp.log(jnp.exp(take(array, fixed[0]))) / (1 + array[0, 0, 0] ** 2) * jnp.log(fixed[1])

    array, fixed = np.random.default_rng(0).normal(size=(4, 5, 6)), (REPEATED, np.array(3.0))
    staged = Staged(function, array, fixed, known={0: REPEATED})
    operations = {node.operation for node in staged.nodes if node.varies}
    assert ("view" in operations) == is_view and operations.isdisjoint({"log", "exp"})

    def with_gradient(function):
        return jax.jit(lambda array: (function(array), jax.grad(lambda at: jnp.sin(function(at)).sum())(array)))(array)

    ours, plain = with_gradient(staged.given(fixed)), with_gradient(lambda array: function(array, fixed))
    for one, other in zip(ours, plain, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-12, atol=1e-12)


def derivatives(function, points, count):
    found = [function]
    for _ in range(count):
        found.append(jax.grad(found[-1]))
    return np.array(jax.jit(jax.vmap(lambda point: [each(point) for each in found]))(np.array(points)))


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("log", jnp.log),
        ("log1p", jnp.log1p),
        ("reciprocal", lambda x: 1 / x),
        ("logistic", lambda x: 1 / (1 + jnp.exp(-x))),
        ("softplus", lambda x: jnp.log1p(jnp.exp(x))),
    ],
)
def test_written_out_derivatives_are_jaxs(name, plain):
    points = [0.03, 0.7, 4.0] + ([-3.0, 0.0] if name in ("logistic", "softplus") else [])
    ours = derivatives(FUNCTIONS[name], points, 4)
    np.testing.assert_allclose(ours, derivatives(plain, points, 4), rtol=1e-10, atol=1e-14)


def test_the_derivatives_of_log_gamma_are_scipys():
    points = [-0.4, 1e-4, 0.5, 2.0, 17.3, 1e6]
    exact = [special.polygamma(order, points) for order in range(4)]
    np.testing.assert_allclose(derivatives(FUNCTIONS["lgamma"], points, 4)[1:], exact, rtol=1e-9)


@pytest.mark.parametrize(
    ("likelihood", "is_concave", "is_quadratic"),
    [
        (lambda b, x: dist.Bernoulli(logits=b[0] - x * b[1]), True, False),
        (lambda b, x: dist.Binomial(3, logits=b[0] + x * b[1]), True, False),
        (lambda b, x: dist.Poisson(jnp.exp(b[0] + x * b[1])), True, False),
        (lambda b, x: dist.Normal(b[0] + x * b[1] / 2, 3), True, True),
        (lambda b, x: dist.Normal(b[0] * b[1]), False, False),
        (lambda b, x: dist.Normal(b[0] ** 2), False, False),
        (lambda b, x: dist.Normal(b[0], jnp.exp(b[1])), False, False),
        (lambda b, x: dist.Normal(jnp.where(x > b[0], b[1], 0)), False, False),
        (lambda b, x: dist.Normal(b[0].astype(int) + b[1]), False, False),
        (lambda b, x: dist.Poisson(jnp.exp(b[0]) + x * jnp.exp(b[1])), False, False),
        (lambda b, x: dist.Bernoulli(logits=x * jnp.exp(b[0])), False, False),
        (lambda b, x: dist.Cauchy(b[0]), False, False),
    ],
)
def test_a_shape_is_claimed_only_where_it_is_sure(likelihood, is_concave, is_quadratic):
    def model(x, y):
        sample("y", likelihood(sample("b", dist.Normal().expand([2])), x), obs=y)

    case = Case({"x": np.ones(5), "y": np.ones(5, int)})
    assert (has_one_mode(Target(model), case), is_gaussian(Target(model), case, ["b"])) == (is_concave, is_quadratic)
