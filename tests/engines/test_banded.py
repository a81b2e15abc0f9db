import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import factor, plate, sample
from numpyro.contrib.control_flow import scan

from study.engines import Target
from study.engines.banded import Factor, Hessian, Pattern
from study.engines.lanes import take
from study.engines.marginal import Marginal
from study.engines.structure import Integration, patterns_of, with_blocks
from study.engines.unconstrained import Case


@pytest.mark.parametrize("shape", [(1, 1, 7, 0), (1, 3, 4, 2), (5, 2, 3, 6), (2, 5, 2, 0), (1, 1, 0, 3), (1, 1, 3, 18)])
def test_the_factor_is_that_of_the_dense_matrix(shape):
    generator, pattern = np.random.default_rng(0), Pattern(*shape)
    size, (step, _, lane) = pattern.size, (np.append(each, [0] * pattern.border) for each in np.indices(shape[:3]))
    linked = (lane[:, None] == lane) & (abs(step[:, None] - step) <= 1)
    linked[pattern.cells :] = linked[:, pattern.cells :] = True
    dense = generator.normal(size=(size, size)) * linked
    dense, vector = dense + dense.T + 20 * np.eye(size), generator.normal(size=size)

    @jax.jit
    def ours(dense, vector):
        root = Factor.of(Hessian.of(lambda seed: dense @ seed, pattern))
        return root.half_log_determinant(), pattern.join(root.colour(root.whiten(pattern.split(vector))))

    half_log_determinant, solved = ours(dense, vector)
    assert 2 * half_log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(solved, np.linalg.solve(dense, vector))


def patterns(model, latent, data):
    found = patterns_of(Integration(Target(model), latent), Case(data))
    return [(rows.tolist(), each.pattern[:3], each.pattern.border) for rows, each, _ in found]


def test_index_arrays_decide_the_pattern_of_each_data_set():
    def shared(first, second):
        u = sample("u", dist.Normal(0, sample("tau", dist.HalfNormal())).expand([20]))
        sample("y", dist.Normal(u[first] + u[second]), obs=1.0)

    own = np.arange(20)
    second = np.array([own, np.maximum(own - 1, 0), own, np.where(own == 3, 17, own), np.maximum(own - 2, 0)])
    assert patterns(shared, ("u",), {"first": np.tile(own, (5, 1)), "second": second}) == [
        ([0, 2], (1, 1, 20), 0),
        ([1], (20, 1, 1), 0),
        ([3], (1, 1, 0), 20),
        ([4], (10, 2, 1), 0),
    ]


def test_a_panel_of_series_is_independent_chains_with_their_starts():
    def panel(y):
        tau = sample("tau", dist.HalfNormal())

        def step(before, seen):
            with plate("sites", len(seen)):
                state = sample("state", dist.Normal(before, tau))
                sample("y", dist.Poisson(jnp.exp(state)), obs=seen)
            return state, None

        scan(step, sample("first", dist.Normal(0, tau).expand([y.shape[1]])), y)

    assert patterns(panel, ("first", "state"), {"y": np.ones((1, 9, 30), int)}) == [([0], (10, 1, 30), 0)]


@pytest.mark.parametrize("summed", [False, True])
def test_each_term_is_given_to_its_group_unless_they_are_summed(summed):
    def grouped(group):
        u = sample("u", dist.Normal(0, sample("tau", dist.HalfNormal())).expand([5]).to_event(1))
        factor("y", jnp.exp(u[group]).sum() if summed else jnp.exp(u[group]))

    cases = Case({"group": np.array([[4, 0, 3, 3]])})
    ((_, integration, cases),) = patterns_of(Integration(Target(grouped), ("u",)), cases)
    ((_, cases),) = with_blocks(integration, cases)
    if summed:
        assert cases.blocks is None
    else:
        assert (cases.blocks[-2].indices().tolist(), cases.blocks[-1].tolist()) == ([0, 1, 2, 3, 4], [[4, 0, 3, 3]])


@pytest.mark.parametrize(
    "after",
    [
        lambda gap, slope: jnp.maximum(gap, 0) * slope,
        lambda gap, slope: jax.nn.relu(gap) * slope,
        lambda gap, slope: (gap > 0) * slope,
        lambda gap, slope: jnp.where(gap > 0, slope, 0),
    ],
)
def test_a_term_that_a_parameter_switches_off_still_belongs_to_its_group(after):
    def broken_stick(time):
        slope = sample("u", dist.Normal(0, sample("tau", dist.HalfNormal())).expand([5]))
        sample("y", dist.Poisson(jnp.exp(after(time - sample("knot", dist.Normal()), slope))), obs=2)

    cases = Case({"time": np.full((1, 5), -3.0)})
    ((_, integration, cases),) = patterns_of(Integration(Target(broken_stick), ("u",)), cases)
    ((_, cases),) = with_blocks(integration, cases)
    assert cases.blocks[-1].indices().tolist() == [0, 1, 2, 3, 4]


def test_a_nested_design_that_is_drawn_anew_in_each_replicate_has_few_patterns():
    generator = np.random.default_rng(0)
    lower, y = generator.integers(90, size=(40, 200)), np.ones((40, 200), int)
    upper = np.take_along_axis(generator.integers(32, size=(40, 90)), lower, axis=1)
    assert len(patterns(two_levels, ("u", "v"), {"upper": upper, "lower": lower, "y": y})) <= 2


def two_levels(upper, lower, y):
    tau = sample("tau", dist.HalfNormal())
    u, v = sample("u", dist.Normal(0, tau).expand([90])), sample("v", dist.Normal(0, tau).expand([32, 2]))
    sample("y", dist.Poisson(jnp.exp(u[lower] + v[upper, 0] + v[upper, 1] * jnp.linspace(-1, 1, len(y)))), obs=y)


@pytest.mark.parametrize(("is_nested", "border"), [(True, 0), (False, 64)])
def test_nested_effects_fall_into_blocks_and_crossed_ones_into_a_border(is_nested, border):
    generator = np.random.default_rng(0)
    lower = generator.integers(90, size=200)
    upper = generator.integers(32, size=90)[lower] if is_nested else generator.integers(32, size=200)
    data = {"upper": upper, "lower": lower, "y": generator.poisson(2, 200)}
    ((_, integration, cases),) = patterns_of(Integration(Target(two_levels), ("u", "v")), Case(take(data, None)))
    assert integration.pattern.border == border and cases.colouring is not None

    @jax.jit
    def both(case, latent):
        marginal = Marginal(integration, case)
        dense = jax.hessian(marginal.joint, argnums=1)(jnp.zeros(1), latent)
        return marginal.solve(marginal.factor(jnp.zeros(1), latent), latent), jnp.linalg.solve(dense, latent)

    np.testing.assert_allclose(*both(take(cases, 0), generator.normal(0, 0.3, integration.pattern.size)), atol=1e-10)
