import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, factor, handlers, sample
from scipy import linalg, stats

from study.engines import MaximumLikelihood, Reml, Target, find_colouring
from study.engines.banded import Pattern
from study.engines.find_elimination import elimination_of, entries_in, fewest_links_first
from study.engines.lanes import take
from study.engines.sparse import Determinant, SparseHessian

QUICK = {"starts": 1, "intervals": "wald", "points": 1}
BIRDS, MATES, PADDING, ROWS = 70, 50, 3, 210


def random_members(generator, levels, terms):
    return np.array([generator.integers(count, size=terms) for count in levels]) + np.cumsum([0, *levels[:-1]])[:, None]


@pytest.mark.parametrize(("levels", "terms"), [((150, 60, 40, 5), 200), ((200, 90), 900), ((30, 30), 3)])
def test_the_factor_and_its_determinants_derivatives_are_those_of_the_dense_matrix(levels, terms):
    generator, size = np.random.default_rng(0), sum(levels)
    members, is_last = random_members(generator, levels, terms), np.arange(size) >= size - 2
    plan = elimination_of(fewest_links_first(members, is_last))
    pattern, design = Pattern(1, 1, size - plan.corner, plan.corner), np.zeros((3, size, terms))
    design[:, members, np.arange(terms)] = generator.normal(size=(3, *members.shape))
    dense, *changes = matrices = design @ design.mT + np.eye(size)
    entries, pairs = np.zeros((3, plan.stored)), np.nonzero(dense)
    entries[:, entries_in(plan, *pairs)] = matrices[:, *pairs]

    @jax.jit
    def ours(plan, entries, vector):
        root = SparseHessian(plan, entries[0]).factor()
        whitened, determinant = root.whiten(pattern.split(vector)), Determinant.of(root)
        derivatives = entries[1:] @ determinant.slopes, determinant.bends(entries[1:])
        return pattern.join(whitened), pattern.join(root.colour(whitened)), root.half_log_determinant(), *derivatives

    vector, root = generator.normal(size=size), np.linalg.cholesky(dense[np.ix_(plan.order, plan.order)])
    relative = np.linalg.solve(dense, changes)
    exact = (
        linalg.solve_triangular(root, vector[plan.order], lower=True),
        np.linalg.solve(dense, vector),
        np.log(root.diagonal()).sum(),
        np.einsum("aii->a", relative) / 2,
        -np.einsum("aij,bji->ab", relative, relative) / 2,
    )
    assert is_last[plan.order[-plan.corner :]].sum() == 2
    for found, wanted in zip(ours(plan, entries, vector), exact, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-12)


def test_structures_that_are_drawn_anew_have_few_shapes():
    generator, shapes = np.random.default_rng(0), set()
    for _ in range(30):
        members = random_members(generator, (240, 100, 80, 12), 480)
        plan = elimination_of(fewest_links_first(members, np.zeros(432, bool)))
        shapes.add(tuple(map(np.shape, plan)))
    assert len(shapes) <= 3


def predictor(x, bird, mate):
    """Random slopes for birds, crossed with mates. The last birds have no data, and the last mates are masked out."""
    b, tau = sample("b", dist.Normal().expand([2])), sample("tau", dist.HalfNormal().expand([3]))
    root = tau[:2, None] * sample("correlation", dist.LKJCholesky(2))
    u = deterministic("u", root @ sample("z", dist.Normal().expand([2, BIRDS + PADDING])))
    with handlers.mask(mask=jnp.arange(MATES + PADDING) < MATES):
        v = sample("v", dist.Normal(0, tau[2]).expand([MATES + PADDING]))
    return b[0] + u[0, bird] + (b[1] + u[1, bird]) * x + v[mate]


def counts(x, bird, mate, y):
    sample("y", dist.Poisson(jnp.exp(predictor(x, bird, mate))), obs=y)


def measures(x, bird, mate, y):
    sample("y", dist.Normal(predictor(x, bird, mate), sample("sigma", dist.HalfNormal())), obs=y)


def simulated(model):
    generator, bird = np.random.default_rng(1), np.arange(ROWS) % BIRDS
    x, mate = generator.normal(size=ROWS), (bird + generator.integers(3, size=ROWS)) % MATES
    u, v = generator.normal(0, [[0.5], [0.3]], (2, BIRDS)), generator.normal(0, 0.4, MATES)
    mean = 2 + u[0, bird] + (0.3 + u[1, bird]) * x + v[mate]
    y = generator.poisson(np.exp(mean)) if model is counts else generator.normal(mean, 0.3)
    return {"x": x, "bird": bird, "mate": mate, "y": y}


def target_of(model):
    return Target(model, quantities=("b", "tau", "u"), integrate=("z",), fixed_effects=("b",))


def is_sparse(engine, model):
    ((_, (_, cases)),) = engine._groups(target_of(model), take(simulated(model), None))
    return cases.colouring.plan is not None


@pytest.mark.slow
@pytest.mark.parametrize("engine", [MaximumLikelihood(**QUICK), Reml(**QUICK)])
def test_a_sparse_fit_is_the_dense_one(engine, monkeypatch):
    arguments = target_of(counts), jax.random.key(0), simulated(counts), 1
    assert is_sparse(engine, counts)
    sparse, _, log_likelihood, _ = engine.fit_and_draws(*arguments)
    monkeypatch.setattr(find_colouring, "_LEAST_COST_TO_BE_SPARSE", np.inf)
    monkeypatch.setattr("study.engines.structure.cheapest_colouring", find_colouring.cheapest_colouring.__wrapped__)
    assert not is_sparse(engine, counts)
    dense, _, dense_log_likelihood, _ = engine.fit_and_draws(*arguments)
    assert log_likelihood == pytest.approx(dense_log_likelihood, abs=1e-7)
    for name, ours in sparse.items():
        assert ours.converged.all()
        np.testing.assert_allclose(ours[:4], dense[name][:4], atol=1e-6)


@pytest.mark.parametrize("engine", [MaximumLikelihood(**QUICK), Reml(**QUICK)])
@pytest.mark.slow
def test_normal_data_have_their_exact_likelihood_and_draws(engine):
    data, count = simulated(measures), 4000
    assert is_sparse(engine, measures)
    estimates, sites, log_likelihood, _ = engine.fit_and_draws(target_of(measures), jax.random.key(0), data, count)
    b, tau, correlation, sigma = (sites[name][0] for name in ("b", "tau", "correlation", "sigma"))
    x, bird, mate, y = data.values()
    design = np.c_[np.ones(ROWS), x]
    loadings = design * tau[:2] @ correlation
    covariance = loadings @ loadings.T * (bird[:, None] == bird) + tau[2] ** 2 * (mate[:, None] == mate)
    covariance += sigma**2 * np.eye(ROWS)
    of_b = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))
    exact = stats.multivariate_normal(design @ b, covariance).logpdf(y)
    exact += np.linalg.slogdet(2 * np.pi * of_b)[1] / 2 if engine.name == "reml" else 0
    assert log_likelihood == pytest.approx(exact, abs=1e-8)
    np.testing.assert_allclose(b, of_b @ design.T @ np.linalg.solve(covariance, y), atol=1e-6)
    for name, ours in estimates.items():
        np.testing.assert_allclose(sites[name][0], ours.estimate, atol=1e-12)
    assert (sites["tau"] == tau).all()

    # The first mate's effect plus the intercept, whose errors are correlated.
    shared = tau[2] ** 2 * (mate == 0)
    weights = np.linalg.solve(covariance, shared)
    rest = np.array([1, 0]) - weights @ design
    variance = tau[2] ** 2 - weights @ shared + rest @ of_b @ rest
    assert (sites["b"][:, 0] + sites["v"][:, 0]).var() == pytest.approx(variance, rel=4 * np.sqrt(2 / count))


@pytest.mark.slow
def test_the_log_likelihood_keeps_constants_and_a_site_that_reaches_nothing_stays_put():
    def model(y):
        sample("idle", dist.Normal())
        factor("constant", -y.sum())
        sample("y", dist.Poisson(jnp.exp(sample("a", dist.Normal()))), obs=y)

    y = np.arange(8)
    _, sites, log_likelihood, _ = MaximumLikelihood(**QUICK).fit_and_draws(
        Target(model), jax.random.key(0), {"y": y}, 9
    )
    assert log_likelihood == pytest.approx(stats.poisson(y.mean()).logpmf(y).sum() - y.sum())
    assert np.ptp(sites["idle"]) == 0 < np.ptp(sites["a"])


@pytest.mark.slow
def test_the_first_draw_is_on_a_boundary_where_the_estimate_is():
    def model(y):
        root = sample("tau", dist.HalfNormal()) * jnp.eye(2)
        u = sample("u", dist.MultivariateNormal(scale_tril=root).expand([len(y)]))
        sample("y", dist.Normal(u), obs=y)

    y, target = np.random.default_rng(0).normal(0, 0.5, (10, 2)), Target(model, quantities=("tau",))
    estimates, sites, log_likelihood, _ = MaximumLikelihood(**QUICK).fit_and_draws(
        target, jax.random.key(0), {"y": y}, 2
    )
    assert estimates["tau"].estimate == 0 and sites["tau"][0] < 1e-12
    assert log_likelihood == pytest.approx(stats.norm.logpdf(y).sum(), abs=1e-4)
