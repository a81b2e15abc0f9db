import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import factor, plate, sample
from numpyro.contrib.control_flow import scan

from study.engines import Target
from study.engines.banded import Factor, Hessian, Pattern
from study.engines.structure import Integration, patterns_of, with_blocks
from study.engines.unconstrained import Case


@pytest.mark.parametrize("shape", [(1, 1, 7, 0), (1, 3, 4, 2), (5, 2, 3, 6), (2, 5, 2, 0), (1, 1, 0, 3)])
def test_the_factor_is_that_of_the_dense_matrix(shape):
    generator, count = np.random.default_rng(0), np.prod(shape[:3])
    size = max(count - 1, 0) + shape[3]
    order = generator.permutation(size)
    pattern = Pattern(np.append(order[shape[3] :], size)[:count].reshape(shape[:3]), order[: shape[3]], size)
    step, lane = np.zeros((2, size + 1), int)
    step[pattern.cells], _, lane[pattern.cells] = np.indices(shape[:3])
    linked = ((lane[:, None] == lane) & (abs(step[:, None] - step) <= 1))[:-1, :-1]
    linked[pattern.border] = linked[:, pattern.border] = True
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
    return [(rows.tolist(), each.pattern.cells.shape, len(each.pattern.border)) for rows, each in found]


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
    ((_, integration),) = patterns_of(Integration(Target(grouped), ("u",)), cases)
    blocks = with_blocks(integration, cases).blocks[0]
    assert (blocks == -1).all() if summed else blocks[-9:].tolist() == [0, 1, 2, 3, 4, 4, 0, 3, 3]
