from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from scipy.special import logsumexp, softmax

from study import InputError
from study.engines import Target
from study.engines.density import Density
from study.engines.lanes import take
from study.engines.structure import cases_of


def case_of(target, data):
    ((_, cases),) = cases_of(target, take(data, None))
    return take(cases, 0)


def long_format(y, site):
    present = sample("present", dist.Bernoulli(logits=sample("a", dist.Normal())).expand([3]))
    sample("y", dist.Poisson(2.0 * present[site]), obs=y)


def within_states(y, site):
    present = sample("present", dist.Bernoulli(logits=sample("a", dist.Normal())).expand([3]))
    active = sample("active", dist.Categorical(jnp.array([0.2, 0.5, 0.3])).expand([len(y)]))
    sample("y", dist.Poisson(0.1 + present[site] * active), obs=y)


def chain(y, site):
    stay = jax.nn.sigmoid(sample("a", dist.Normal()))

    def step(before, seen):
        state = sample("state", dist.Bernoulli(jnp.where(before, stay, 0.3)))
        sample("y", dist.Poisson(0.5 + state), obs=seen)
        return state, None

    scan(step, sample("first", dist.Bernoulli(0.4)), y)


def change_point(y, site):
    when = sample("when", dist.DiscreteUniform(1, 3))
    sample("y", dist.Poisson(jnp.where(jnp.arange(len(y)) < when, 1, jnp.exp(sample("a", dist.Normal())))), obs=y)


def switched_on_later(y, site):
    present = sample("present", dist.Bernoulli(0.4).expand([3]))
    sample("y", dist.Poisson(1 + 9 * jnp.maximum(sample("a", dist.Normal()) - 0.5, 0) * present[site]), obs=y)


@pytest.mark.parametrize("model", [long_format, within_states, chain, change_point, switched_on_later])
def test_sums_and_draws_match_enumeration(model):
    data, target, position = (
        {"y": np.array([0, 2, 0, 1]), "site": np.array([2, 0, 1, 0])},
        Target(model),
        jnp.array([0.7]),
    )
    ours = Density(target, case_of(target, data))
    sites = ours.survey.discrete
    every = np.array(list(product(*(site.states for site in sites.values() for _ in range(site.size)))))
    ends = np.cumsum([site.size for site in sites.values()])

    def joint(states):
        parts = zip(sites.items(), jnp.split(states, ends[:-1]), strict=True)
        values = {name: part.reshape(site.shape) for (name, site), part in parts}
        return log_density(handlers.seed(model, 0), (), data, {**values, "a": position[0]})[0]

    exact = np.asarray(jax.jit(jax.vmap(joint))(every))
    value, slope = jax.jit(jax.value_and_grad(ours.potential))(position)
    assert -value == pytest.approx(logsumexp(exact))
    assert slope[0] == pytest.approx(float(ours.potential(position + 1e-6) - value) / 1e-6, abs=1e-4)
    drawn = jax.jit(jax.vmap(ours.sites, (None, 0)))(position, jax.random.split(jax.random.key(0), 20_000))
    drawn = np.hstack([drawn[name].reshape(20_000, -1) for name in sites])
    np.testing.assert_allclose(drawn.T @ drawn / 20_000, (every.T * softmax(exact)) @ every, atol=0.06)


@pytest.mark.parametrize("seed", range(5))
def test_any_tree_in_any_order_is_found(seed):
    def tree(child, parent):
        state = sample("state", dist.Bernoulli(0.5).expand([len(child) + 1]))
        sample("y", dist.Normal(sample("a", dist.Normal()) * state[child] * state[parent]), obs=1.0)

    generator = np.random.default_rng(seed)
    order = generator.permutation(70)
    child, parent = order[1:], order[generator.integers(np.arange(1, 70))]
    forest = case_of(Target(tree), {"child": child, "parent": parent}).forest
    depth, column = np.divmod(forest.place, forest.parent.shape[1])
    deeper, other = np.where(depth[child] > depth[parent], [child, parent], [parent, child])
    assert (depth[deeper] == depth[other] + 1).all()
    assert (forest.parent[depth[deeper], column[deeper]] == column[other]).all()


@pytest.mark.parametrize("mean", [jnp.sum, lambda state: state * jnp.roll(state, 1), lambda state: state[:3].prod()])
def test_states_that_are_no_forest_are_refused(mean):
    def tangled(y):
        state = sample("state", dist.Bernoulli(0.5).expand([5]))
        sample("y", dist.Normal(sample("a", dist.Normal()) * mean(state)), obs=y)

    with pytest.raises(InputError, match="'state' cannot be summed out"):
        case_of(Target(tangled), {"y": 1.0})
