import numpy as np

from study.engines.metric import Metric


def whitened_spread(covariance, count, spread=1.0):
    """The posterior's SDs along its axes, in the coordinates of a metric that is fitted to draws of this spread."""
    size, generator = len(covariance), np.random.default_rng(0)
    moves = spread * generator.multivariate_normal(np.zeros(size), covariance, count)
    metric = Metric.diagonal(np.ones(size)).refitted(moves, moves @ np.linalg.inv(covariance))
    np.testing.assert_allclose(metric.gradients(np.eye(size)) @ metric.moves(np.eye(size)).T, np.eye(size), atol=0.01)
    inverse = np.linalg.inv(metric.moves(np.eye(size)))
    return np.sqrt(np.linalg.eigvalsh(inverse.T @ covariance @ inverse))


def test_a_few_draws_that_have_not_converged_whiten_a_narrow_ridge():
    covariance = np.array([[1e6, -249.999, 0], [-249.999, 0.0625, 0], [0, 0, 1e-4]])
    np.testing.assert_allclose(whitened_spread(covariance, 20, spread=30), 1, atol=0.1)


def test_one_long_direction_is_found_among_more_coordinates_than_draws():
    covariance = np.eye(600) + 30 * np.ones((600, 600))
    spreads = whitened_spread(covariance, 240)
    assert spreads[-2] / spreads[0] < 2
    assert spreads[-1] / spreads[0] < np.sqrt(30 * 600) / 5


def test_a_chain_that_never_moved_keeps_its_scales():
    metric = Metric.diagonal(np.array([2.0, 3.0])).refitted(np.zeros((10, 2)), np.full((10, 2), np.nan))
    np.testing.assert_allclose(metric.moves(np.eye(2)), np.diag([2.0, 3.0]))
