import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from study.engines.importance import pareto_smooth, resample, summarise_weighted
from study.engines.proposal import Proposal, draw
from study.engines.splitmix import fast_key


@pytest.mark.parametrize("spread", [0.3, 1, 3])
def test_pareto_smoothing_agrees_with_arviz(spread):
    log_weights = spread * np.random.default_rng(0).normal(size=(6, 900))
    weights, shape = pareto_smooth(log_weights)
    theirs, their_shape = array_stats.psislw(-log_weights)
    np.testing.assert_allclose(shape, their_shape, atol=1e-6)
    np.testing.assert_allclose(weights, np.exp(theirs), rtol=1e-6)


def test_the_ess_is_that_of_the_mean_where_the_weights_grow_in_its_tail():
    draws = np.random.default_rng(0).normal(0, 0.9, (2000, 1000))
    weights = np.exp(stats.norm.logpdf(draws) - stats.norm(0, 0.9).logpdf(draws))
    summary = summarise_weighted(draws, weights / weights.sum(1, keepdims=True), np.ones(2000, bool), median=False)
    assert summary.ess.mean() == pytest.approx(1 / summary.estimate.var(), rel=0.1)


def test_resampling_repeats_each_draw_as_its_weight_says():
    generator = np.random.default_rng(1)
    weights = generator.dirichlet(np.ones(50))
    assert np.abs(np.bincount(resample(weights, 200, generator), minlength=50) - 200 * weights).max() < 1


def test_the_proposal_reports_the_density_that_it_draws_from():
    generator = np.random.default_rng(2)
    proposal = Proposal(np.array([0.5, -1]), np.array([[1, 0.5], [0, 2]]), generator.dirichlet(np.full(14, 5), 2))
    positions, log_density = map(np.asarray, draw(proposal, jax.random.key(0), 2**15))
    weights = np.exp(stats.norm.logpdf(positions).sum(1) - log_density)
    np.testing.assert_allclose(np.average(positions, 0, weights), 0, atol=0.01)
    np.testing.assert_allclose(np.cov(positions.T, aweights=weights), np.eye(2), atol=0.02)


def test_splitmix_gives_its_published_stream():
    bits = jax.random.bits(fast_key(np.array([0, 1234567], np.uint32)), (3,), np.uint64)
    assert bits.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_splitmix_keys_split_and_fold_into_independent_streams():
    root = fast_key(np.zeros(2, np.uint32))
    keys = [root, *jax.random.split(root, 3), *(jax.random.fold_in(root, number) for number in range(3))]
    streams = np.array([jax.random.uniform(key, (20_000,)) for key in keys])
    assert len(np.unique(streams)) == streams.size
    assert stats.kstest(streams.ravel(), "uniform").pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef(streams), np.eye(7), atol=0.03)
