"""The model and each Gibbs step, against the paper's equations written out with dense matrices."""

import itertools

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats
from scipy.special import logsumexp, softmax

from study.movement.gibbs.fixes import gather_evidence, propose_gamma, standard_errors
from study.movement.gibbs.kernel import Draw, conditional_rows, integrated_likelihood, steps_of
from study.movement.gibbs.layout import pack
from study.movement.gibbs.locations import draw_shift, eliminate
from study.movement.gibbs.updates import Sums
from study.movement.model import Switching
from study.movement.plane import Vector
from study.movement.process import PARAMETERS, coordinates_of
from study.movement.tracks import Tracks

NAMED = dict(zip(PARAMETERS, (0.8, 0.3, 0.4, 2.6, 0.85, 0.25, 0.4, 1.5, 0.7), strict=True))
OTHER = dict(zip(PARAMETERS, (0.5, 0.1, -1, 4, 0.3, 0.6, -0.7, 3, 2), strict=True))
PSI = 1.3
FIRST = np.isin(np.arange(9), [0, 5])
MOVED = np.flatnonzero(~FIRST)
SEQUENCES = np.zeros((2 ** len(MOVED), len(FIRST)), int)
SEQUENCES[:, MOVED] = list(itertools.product([0, 1], repeat=len(MOVED)))
"""1 for transient"""


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.fixture(scope="module")
def tracks():
    """One animal with a gap, far from the origin. Its fixes fall on, between and at the same times."""
    random = np.random.default_rng(1)
    time = np.array([0, 0.4, 0.4, 1.9, 3.2, 4, 5.3, 6, 6.5, 7.7])
    fixes = 1e4 + random.normal(0, 1.5, (10, 2)).cumsum(0)
    errors = random.uniform(0.3, 1.5, (10, 2)), random.choice([1, 4, np.inf], (10, 2))
    return Tracks(np.zeros(9, int), FIRST, np.ones(1), fixes, *errors, time, random.uniform(0, np.pi, 10))


def walk(transient, named=NAMED):
    """The matrix that takes a path to its standardised innovations, and the log of the rest of its density."""
    sigma = np.diag([named["sigma_x"], named["sigma_y"]])
    whiten = np.linalg.inv(np.linalg.cholesky(sigma @ np.array([[1, named["rho"]], [named["rho"], 1]]) @ sigma))
    steps = np.eye(len(FIRST)) - np.eye(len(FIRST), k=-1)
    rows, log_rest = [], len(MOVED) * np.log(np.linalg.det(whiten) / (2 * np.pi))
    for t in MOVED:
        gamma, theta = (named[f"{name}{2 - transient[t]}"] for name in ("gamma", "theta"))
        turn = gamma * rotation(theta) * ~FIRST[t - 1]
        rows.append(whiten @ (np.kron(steps[t], np.eye(2)) - np.kron(steps[t - 1], turn)))
        chance = 0.5 if FIRST[t - 1] else named["alpha11" if transient[t - 1] else "alpha21"]
        log_rest += np.log(chance if transient[t] else 1 - chance)
    return np.vstack(rows), log_rest


def log_walk(path, transient):
    matrix, log_rest = walk(transient)
    return log_rest - ((matrix @ path.ravel()) ** 2).sum() / 2


def observation(tracks, psi=PSI):
    """The matrix and vector whose difference gives the fixes' standardised errors."""
    shares = np.maximum(1 - abs(tracks.time[:, None] - np.arange(len(FIRST))), 0)
    axes = [rotation(-angle) / (psi * scale[:, None]) for angle, scale in zip(tracks.angle, tracks.scale, strict=True)]
    design, seen = map(np.kron, shares, axes, strict=True), map(np.dot, axes, tracks.fixes, strict=True)
    return np.vstack(list(design)), np.concatenate(list(seen))


def gaussian(tracks, transient, named=NAMED, psi=PSI):
    """With normal errors: the path's mean and covariance, and the log probability of the states and the fixes."""
    (prior, log_rest), (matrix, seen) = walk(transient, named), observation(tracks, psi)
    covariance = np.linalg.inv(prior.T @ prior + matrix.T @ matrix)
    mean = covariance @ matrix.T @ seen
    misfit = ((prior @ mean) ** 2).sum() + ((matrix @ mean - seen) ** 2).sum()
    return mean, covariance, log_rest - len(seen) * np.log(psi) + (np.linalg.slogdet(covariance)[1] - misfit) / 2


def drawn_paths(tracks, transient, normals, uniforms):
    """The kernel's paths, (chain, location × 2), for states and random numbers given as (location, chain)."""
    chains = transient.shape[1]
    layout, grid = pack(tracks, 1, chains)
    coordinates = np.broadcast_to(np.reshape(coordinates_of(**NAMED), (-1, 1, 1, 1)), (len(NAMED), 1, 1, chains))
    draw = Draw(coordinates, None, np.full((1, 1, 1, chains), PSI))

    @jax.jit
    def redraw(layout, draw, transient, uniforms, *normals):
        errors = standard_errors(layout, layout.fixes, layout.start)
        evidence = gather_evidence(layout, layout.fixes, errors, Vector(1.0, 1.0))
        row_at = conditional_rows(layout, draw, evidence, transient, steps_of(layout, layout.start))
        return layout.start + draw_shift(row_at, eliminate(row_at, transient.shape), Vector(*normals), uniforms)

    path = redraw(layout, draw, *map(grid.spread, (transient * 1.0, uniforms, *normals)))
    return np.stack([grid.collect(path.x).T, grid.collect(path.y).T], axis=-1).reshape(chains, -1)


def test_the_model_sums_the_states_out_and_observes_the_interpolated_path(tracks):
    coordinates = np.asarray(coordinates_of(**NAMED))[:, None]
    values = {"bounded": jax.nn.sigmoid(coordinates[:7]), "log_sigma": coordinates[7:], "psi": np.array([PSI])}
    values["offsets"] = np.random.default_rng(0).normal(size=(len(FIRST), 2))

    @jax.jit
    def evaluate(tracks, values):
        trace = handlers.trace(handlers.substitute(Switching("joint"), values)).get_trace(*tracks)
        parts = (trace[name]["fn"].log_prob(trace[name]["value"]) for name in ("walk", "t_errors", "normal_errors"))
        return trace["locations"]["value"], trace["state"]["value"], sum(part.sum() for part in parts)

    path, state, log_density = jax.device_get(evaluate(tracks, values))
    weights = np.array([log_walk(path, sequence) for sequence in SEQUENCES])
    matrix, seen = observation(tracks)
    errors = stats.t.logpdf(seen - matrix @ path.ravel(), tracks.df.ravel()).sum() - np.log(PSI * tracks.scale).sum()
    np.testing.assert_allclose(log_density, logsumexp(weights) + errors)
    np.testing.assert_allclose(state[MOVED], 2 - softmax(weights) @ SEQUENCES[:, MOVED])


def test_the_likelihood_with_the_path_integrated_out(tracks):
    layout, grid = pack(tracks, 1, 1)

    @jax.jit
    def integrated(layout, transient, named, psi):
        steps, errors = steps_of(layout, layout.start), standard_errors(layout, layout.fixes, layout.start)
        sums = layout.totals(Sums.terms, layout.depth, *steps, transient, jax.numpy.roll(transient, 1, axis=0))
        draw = Draw(coordinates_of(**named).reshape(-1, 1, 1, 1), None, psi.reshape(1, 1, 1, 1))
        evidence = gather_evidence(layout, layout.fixes, errors, Vector(1.0, 1.0))
        return integrated_likelihood(layout, draw, sums, evidence, transient, steps)

    sequence, cases = SEQUENCES[89], [(NAMED, PSI), (OTHER, 0.2)]
    ours = [integrated(layout, grid.spread(sequence[:, None] * 1.0), *case).item() for case in cases]
    np.testing.assert_allclose(np.diff(ours), np.diff([gaussian(tracks, sequence, *case)[2] for case in cases]))


def test_paths_have_the_mean_and_covariance_of_the_dense_gaussian(tracks):
    size, sequence = 2 * len(FIRST), SEQUENCES[89]
    normals = np.eye(size, size + 1, 1).reshape(len(FIRST), 2, -1).swapaxes(0, 1)  # none, then each by itself
    never_flip = np.full(normals.shape[1:], np.inf)
    paths = drawn_paths(tracks, np.tile(sequence[:, None], size + 1), normals, never_flip)
    mean, covariance, _ = gaussian(tracks, sequence)
    root = paths[1:] - paths[0]
    np.testing.assert_allclose(paths[0], mean, rtol=0, atol=1e-8)
    np.testing.assert_allclose(root.T @ root, covariance, rtol=0, atol=1e-8)


def test_flipping_states_while_drawing_keeps_the_exact_mixture(tracks):
    random, count = np.random.default_rng(0), 40_000
    means, covariances, weights = map(np.array, zip(*(gaussian(tracks, each) for each in SEQUENCES), strict=True))
    weights = softmax(weights)
    transient = random.choice(SEQUENCES, count, p=weights).T
    transient[FIRST] = random.integers(0, 2, (2, count))
    paths = drawn_paths(tracks, transient, random.normal(size=(2, *transient.shape)), random.random(transient.shape))
    mean = weights @ means
    variance = weights @ (np.diagonal(covariances, axis1=1, axis2=2) + (means - mean) ** 2)
    assert (abs(paths.mean(0) - mean) < 4 * np.sqrt(variance / count)).all()
    np.testing.assert_allclose(paths.var(0), variance, rtol=4 * np.sqrt(2 / count))


@pytest.mark.parametrize("shape", [(0.79 + 1) / 2, 3.0, 5000.0])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_accepted_proposals_are_gamma_variates(shape, kind):
    variates, accepted = jax.jit(propose_gamma)(jax.random.key(0), np.full(50_000, shape, kind))
    assert accepted.mean() > 0.9
    assert stats.kstest(np.asarray(variates)[np.asarray(accepted)], stats.gamma(shape).cdf).pvalue > 0.001
