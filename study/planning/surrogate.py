"""A smooth surface through noisy values: Bayesian regression on polynomials, whose wiggliness the data choose."""

from itertools import combinations_with_replacement
from math import comb

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import softmax

_MOST_TERMS, _MOST_DEGREE = 130, 5
_AMPLITUDES = np.geomspace(0.01, 1, 9)
_DECAYS = (0.2, 0.45)


class Surrogate:
    """Over a fixed set of points (point, coordinate), each coordinate from about -1 to 1."""

    def __init__(self, points: np.ndarray, *, slope_sd: float | None) -> None:
        """slope_sd: of the linear terms' prior. None shrinks them too, for a surface that may be flat."""
        count = points.shape[1]
        degree = max(d for d in range(1, _MOST_DEGREE + 1) if d == 1 or comb(count + d, d) <= _MOST_TERMS)
        terms = [term for d in range(degree + 1) for term in combinations_with_replacement(range(count), d)]
        powers = np.array([np.bincount(np.array(term, int), minlength=count) for term in terms])
        polynomials = legvander(points, degree)
        self.basis = np.stack([polynomials[:, np.arange(count), power].prod(1) for power in powers], axis=1)
        degrees, first_shrunk = powers.sum(1), 1 if slope_sd is None else 2
        free = np.where(degrees == 0, 30.0, slope_sd or 0)
        self._priors = [
            np.where(degrees < first_shrunk, free, amplitude * decay ** (degrees - first_shrunk))
            for amplitude in _AMPLITUDES
            for decay in _DECAYS
        ]

    def sample(
        self, at: np.ndarray, values: np.ndarray, errors: np.ndarray, count: int, generator: np.random.Generator
    ) -> np.ndarray:
        """Surfaces (sample, point) from the posterior, given values and standard errors at the numbered points."""
        design, scaled = self.basis[at] / errors[:, None], values / errors
        information, score = design.T @ design, design.T @ scaled
        roots = [np.linalg.cholesky(information * sd * sd[:, None] + np.eye(len(sd))) for sd in self._priors]
        means = [cho_solve((root, True), sd * score) for root, sd in zip(roots, self._priors, strict=True)]
        parts = list(zip(self._priors, roots, means, strict=True))
        evidence = [(sd * score) @ mean / 2 - np.log(np.diag(root)).sum() for sd, root, mean in parts]
        coefficients = []
        for (sd, root, mean), share in zip(parts, generator.multinomial(count // 2, softmax(evidence)), strict=True):
            noise = solve_triangular(root.T, generator.standard_normal((len(sd), share))).T
            coefficients += [sd * (mean + noise), sd * (mean - noise)]  # mirrored, so that their mean is exact
        return generator.permutation(np.concatenate(coefficients)) @ self.basis.T
