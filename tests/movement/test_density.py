"""The model and each Gibbs step, against the equations written out with dense matrices."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax

from study.movement.gibbs.fixes import draw_gamma, propose_gamma
from study.movement.gibbs.kernel import sums_of
from study.movement.gibbs.locations import draw_shift
from study.movement.gibbs.packing import pack
from study.movement.gibbs.path import Hidden, Path, conditional, redraw, without_detours, without_path
from study.movement.gibbs.updates import Draw
from study.movement.model import Switching
from study.movement.plane import Vector
from study.movement.process import PAPER, Walk, Weights
from study.movement.tracks import Tracks

ROAMING = Walk(roaming=True)
NAMED = dict(zip(PAPER.names, (0.8, 0.3, 0.4, 2.6, 0.85, 0.25, 0.4, 1.5, 0.7), strict=True))
NAMED |= {"size2": 0.5, "wander": 0.8, "psi": np.array([1.3, 0.6, 2])}
OTHER = dict(zip(PAPER.names, (0.5, 0.1, -1, 2, 0.3, 0.6, -0.7, 3, 2), strict=True))
OTHER |= {"size2": 1.4, "wander": 0.3, "psi": np.array([0.2, 1, 0.5])}
FIRST = np.isin(np.arange(9), [0, 5])
MOVED = np.flatnonzero(~FIRST)
SEQUENCES = np.zeros((2 ** len(MOVED), len(FIRST)), int)
SEQUENCES[:, MOVED] = list(itertools.product([0, 1], repeat=len(MOVED)))
WEIGHTS = Weights(*np.random.default_rng(2).gamma(3, 1 / 3, (2, len(FIRST))))
both_models = pytest.mark.parametrize("walk", [PAPER, ROAMING], ids=["paper", "roaming"])


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.fixture
def tracks(walk):
    """One animal with a gap, far from the origin. Its fixes fall on, between and at the same times."""
    random = np.random.default_rng(1)
    time = np.array([0, 0.4, 0.4, 0.7, 1.9, 3.2, 4, 4, 5.3, 6, 6.5, 7.7])
    fixes = 1e4 + random.normal(0, 1.5, (12, 2)).cumsum(0)
    errors = random.uniform(0.3, 1.5, (12, 2)), random.choice([1, 4, np.inf], (12, 2))
    angle, kind = random.uniform(0, np.pi, 12), random.integers(0, 3, (12, 2))
    stretch = random.uniform(0.8, 1.5, 9) if walk.roaming else None
    return Tracks(np.zeros(9, int), FIRST, np.ones(1), fixes, *errors, time, angle, kind, stretch=stretch)


def steps(tracks, states, named, weights=WEIGHTS):
    """The matrix that takes a path to its standardised innovations, and the log of the rest of its density."""
    sigma = np.diag([named["sigma_x"], named["sigma_y"]])
    whiten = np.linalg.inv(np.linalg.cholesky(sigma @ np.array([[1, named["rho"]], [named["rho"], 1]]) @ sigma))
    moves, rows, log_rest = np.eye(len(FIRST)) - np.eye(len(FIRST), k=-1), [], 0
    for t in MOVED:
        gamma, theta = (named[f"{name}{1 + states[t]}"] for name in ("gamma", "theta"))
        turn, own = gamma * rotation(theta) * ~FIRST[t - 1], whiten
        if tracks.stretch is not None:
            own = whiten * np.sqrt(weights.step[t]) / (tracks.stretch[t] * named["size2"] ** states[t])
        rows.append(own @ (np.kron(moves[t], np.eye(2)) - np.kron(moves[t - 1], turn)))
        chance = 0.5 if FIRST[t - 1] else named["alpha21" if states[t - 1] else "alpha11"]
        log_rest += np.log(np.linalg.det(own) * (1 - chance if states[t] else chance))
    return np.vstack(rows), log_rest


def observation(tracks, named):
    """The matrix that takes a path to its line at the fixes, and the covariances of the detours and of the errors."""
    line = np.kron(np.maximum(1 - abs(tracks.time[:, None] - np.arange(len(FIRST))), 0), np.eye(2))
    scales = named["psi"][tracks.kind] * tracks.scale
    errors = block_diag(*(rotation(a) * s**2 @ rotation(-a) for a, s in zip(tracks.angle, scales, strict=True)))
    if tracks.stretch is None:
        return line, 0 * errors, errors
    later = np.ceil(tracks.time).astype(int)
    share = tracks.time - later + 1
    bridges = (np.minimum.outer(share, share) - np.outer(share, share)) * np.equal.outer(later, later)
    rate = named["wander"] ** 2 * named["sigma_x"] * named["sigma_y"] * tracks.stretch**2 / WEIGHTS.wander
    return line, np.kron(bridges * rate[later], np.eye(2)), errors


def gaussian(tracks, states, named=NAMED):
    """With normal errors: the path's mean and covariance, and the log probability of the states and the fixes."""
    (prior, log_rest), (line, detours, errors) = steps(tracks, states, named), observation(tracks, named)
    whiten = np.linalg.inv(np.linalg.cholesky(detours + errors))
    matrix, seen = whiten @ line, whiten @ tracks.fixes.ravel()
    covariance = np.linalg.inv(prior.T @ prior + matrix.T @ matrix)
    mean = covariance @ matrix.T @ seen
    misfit = ((prior @ mean) ** 2).sum() + ((matrix @ mean - seen) ** 2).sum()
    return mean, covariance, log_rest + np.linalg.slogdet(whiten)[1] + (np.linalg.slogdet(covariance)[1] - misfit) / 2


def packed(walk, tracks, states, named=NAMED):
    """The kernel's arguments for states given as (location, chain), and its grids."""
    chains = states.shape[1]
    layout, *grids = pack(tracks, 1, chains, walk.roaming)
    coordinates, psi = (
        np.tile(np.reshape(x, (-1, 1, 1, 1)), chains) for x in (walk.coordinates_of(**named), named["psi"])
    )
    weights = Weights(*(grids[0].spread(np.tile(each[:, None], chains)) for each in WEIGHTS)) if walk.roaming else None
    hidden = Hidden(grids[0].spread(states * 1.0), weights)
    return (layout, Path(layout.start, None), hidden, Draw(coordinates, None, psi)), *grids


def flat(grid, vectors):
    """(chain, row × 2)"""
    return np.stack([grid.collect(vectors.x).T, grid.collect(vectors.y).T], axis=-1).reshape(-1, 2 * len(grid.cells))


def model_density(model, tracks, values):
    @jax.jit
    def evaluate(tracks, values):
        trace = handlers.trace(handlers.substitute(model, values)).get_trace(*tracks)
        parts = (trace[name]["fn"].log_prob(trace[name]["value"]) for name in ("walk", "t_errors", "normal_errors"))
        return trace["locations"]["value"], trace["state"]["value"], sum(part.sum() for part in parts)

    return jax.device_get(evaluate(tracks, values))


@pytest.mark.parametrize("walk", [PAPER])
def test_the_model_sums_the_states_out_and_observes_the_interpolated_path(walk, tracks):
    coordinates = np.asarray(walk.coordinates_of(**NAMED))[:, None]
    values = {"bounded": jax.nn.sigmoid(coordinates[:7]), "log_sigma": coordinates[7:]}
    values |= dict(zip(("log_psi", "log_psi_minor", "log_psi_gps"), np.log(NAMED["psi"])[:, None], strict=True))
    values["offsets"] = np.random.default_rng(0).normal(size=(len(FIRST), 2))
    path, state, log_density = model_density(Switching("joint"), tracks, values)

    walks = [steps(tracks, sequence, NAMED) for sequence in SEQUENCES]
    weights = np.array([log_rest - ((matrix @ path.ravel()) ** 2).sum() / 2 for matrix, log_rest in walks])
    offsets = tracks.fixes - (observation(tracks, NAMED)[0] @ path.ravel()).reshape(-1, 2)
    along = [rotation(-angle) @ offset for angle, offset in zip(tracks.angle, offsets, strict=True)]
    errors = stats.t.logpdf(along, tracks.df, scale=NAMED["psi"][tracks.kind] * tracks.scale).sum()
    np.testing.assert_allclose(log_density, logsumexp(weights) + errors)
    np.testing.assert_allclose(state[MOVED], 1 + softmax(weights) @ SEQUENCES[:, MOVED])


@both_models
def test_the_likelihood_with_the_path_or_only_its_detours_integrated_out(walk, tracks):
    @jax.jit
    def integrated(layout, path, hidden, draw):
        given = walk, layout, path, hidden, sums_of(walk, layout, path.steps(layout), hidden), draw
        return without_path(*given), without_detours(*given) if walk.roaming else 0

    def given_the_path(named):
        (matrix, log_rest), (line, detours, errors) = steps(tracks, sequence, named), observation(tracks, named)
        of_fixes = stats.multivariate_normal.logpdf(tracks.fixes.ravel() - line @ path, cov=detours + errors)
        return log_rest - ((matrix @ path) ** 2).sum() / 2 + of_fixes

    sequence, cases, path = SEQUENCES[89], (NAMED, OTHER), tracks.rough_path().ravel()
    ours = [[np.sum(each) for each in integrated(*packed(walk, tracks, sequence[:, None], case)[0])] for case in cases]
    theirs = [[gaussian(tracks, sequence, case)[2], walk.roaming * given_the_path(case)] for case in cases]
    np.testing.assert_allclose(np.diff(ours, axis=0), np.diff(theirs, axis=0))


@both_models
def test_paths_have_the_mean_and_covariance_of_the_dense_gaussian(walk, tracks):
    size, sequence = 2 * len(FIRST), SEQUENCES[89]
    (layout, path, hidden, draw), grid, _ = packed(walk, tracks, np.tile(sequence[:, None], size + 1))
    normals = np.eye(size, size + 1, 1).reshape(len(FIRST), 2, -1).swapaxes(0, 1)  # none, then each by itself

    @jax.jit
    def drawn(layout, path, hidden, draw, normals):
        row_at, never = conditional(walk, layout, path, hidden, draw).row_at, np.full(layout.depth.shape, np.inf)
        return path.locations + draw_shift(row_at, row_at, [never] * 2, normals)[0]

    paths = flat(grid, drawn(layout, path, hidden, draw, Vector(*map(grid.spread, normals))))
    mean, covariance, _ = gaussian(tracks, sequence)
    root = paths[1:] - paths[0]
    np.testing.assert_allclose(paths[0], mean, rtol=0, atol=1e-8)
    np.testing.assert_allclose(root.T @ root, covariance, rtol=0, atol=1e-8)


@both_models
def test_changing_states_while_drawing_keeps_the_exact_mixture_of_paths_and_detours(walk, tracks, monkeypatch):
    random, count = np.random.default_rng(0), 40_000
    means, covariances, weights = map(np.array, zip(*(gaussian(tracks, each) for each in SEQUENCES), strict=True))
    weights = softmax(weights)
    states = random.choice(SEQUENCES, count, p=weights).T
    states[FIRST] = random.integers(0, 2, (2, count))
    given, grid, of_fixes = packed(walk, tracks, states)

    def only_states(key, walk, tails, layout, fixes, path, hidden, psi):
        return hidden._replace(states=1 - hidden.states), None, 1.0

    if walk.roaming:  # with its weights free too, the mixture cannot be enumerated
        monkeypatch.setattr("study.movement.gibbs.path._proposals", only_states)
    path = jax.jit(partial(redraw, jax.random.key(0), walk, None))(*given)
    drawn = flat(grid, path.locations)
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    if walk.roaming:
        line, detours, errors = observation(tracks, NAMED)
        gain = detours @ np.linalg.inv(detours + errors)
        of_detours = gain @ errors + gain @ line @ covariances @ (gain @ line).T
        variances = np.hstack([variances, np.diagonal(of_detours, axis1=1, axis2=2)])
        means = np.hstack([means, (tracks.fixes.ravel() - means @ line.T) @ gain.T])
        drawn = np.hstack([drawn, flat(of_fixes, path.detours)])
        np.testing.assert_allclose(grid.collect(path.states).mean(1)[MOVED], weights @ SEQUENCES[:, MOVED], atol=0.01)
    mean = weights @ means
    variance = weights @ (variances + (means - mean) ** 2)
    assert (abs(drawn.mean(0) - mean) <= 4 * np.sqrt(variance / count)).all()
    np.testing.assert_allclose(drawn.var(0), variance, rtol=4 * np.sqrt(2 / count))


@pytest.mark.parametrize("shape", [(0.79 + 1) / 2, 3.0, 5000.0])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_accepted_proposals_are_gamma_variates(shape, kind):
    variates, accepted = jax.jit(propose_gamma)(jax.random.key(0), np.full(50_000, shape, kind))
    assert accepted.mean() > 0.9
    assert stats.kstest(np.asarray(variates)[np.asarray(accepted)], stats.gamma(shape).cdf).pvalue > 0.001


def test_gamma_variates_of_many_shapes_are_drawn_together():
    shapes = np.random.default_rng(0).uniform(1, 3, 50_000).astype(np.float32)
    assert stats.kstest(stats.gamma.cdf(draw_gamma(jax.random.key(0), shapes), shapes), "uniform").pvalue > 0.001
