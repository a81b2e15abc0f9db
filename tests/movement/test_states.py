import itertools

import numpy as np
import pytest

from study.movement.states import filter_states, smooth_states

LENGTH = 6


@pytest.fixture(params=[2, 3, 4])
def chain(request):
    """Two segments end to end, whose transitions change at every step; and the probability of every sequence."""
    random, count = np.random.default_rng(request.param), request.param
    transitions = random.dirichlet(np.ones(count), (LENGTH, count))
    transitions[[0, 4]] = 1 / count
    logs = random.normal(0, 2, (count, LENGTH))
    sequences, steps = np.array(list(itertools.product(range(count), repeat=LENGTH))), np.arange(LENGTH)
    weights = (transitions[steps, np.roll(sequences, 1, axis=1), sequences] * np.exp(logs[sequences, steps])).prod(1)
    return logs, np.moveaxis(transitions, 0, -1), sequences, weights


def test_likelihood_and_smoothed_states_equal_the_sum_over_all_sequences(chain):
    logs, transitions, sequences, weights = chain
    transitions = list(map(list, transitions))
    filtered, log_totals = filter_states(list(logs), transitions)
    np.testing.assert_allclose(log_totals.sum(), np.log(weights.sum()))
    expected = [weights @ (sequences == state) / weights.sum() for state in range(len(logs))]
    np.testing.assert_allclose(smooth_states(filtered, transitions)[0], expected)


def test_whole_sequences_are_drawn_with_their_probabilities(chain):
    logs, transitions, sequences, weights = chain
    uniforms, transitions = np.random.default_rng(0).random((LENGTH, 100_000)), list(map(list, transitions[..., None]))
    filtered = filter_states([np.broadcast_to(each[:, None], uniforms.shape) for each in logs], transitions)[0]
    drawn = np.asarray(smooth_states(filtered, transitions, uniforms)[1], int)
    counts = np.bincount(len(logs) ** np.arange(LENGTH)[::-1] @ drawn, minlength=len(sequences))
    expected = counts.sum() * weights / weights.sum()
    assert (abs(counts - expected) < 4 * np.sqrt(expected + 1)).all()


def test_a_long_chain_of_overwhelming_evidence_does_not_overflow():
    log_ratio = np.random.default_rng(0).choice([-5000.0, 5000.0], 50_000)
    transitions = [[np.full(len(log_ratio), 0.5)] * 2] * 2
    filtered, log_totals = filter_states([log_ratio, 0 * log_ratio], transitions)
    np.testing.assert_allclose(log_totals, np.logaddexp(log_ratio, 0) - np.log(2))
    np.testing.assert_allclose(smooth_states(filtered, transitions)[0][0], log_ratio > 0, atol=1e-12)
