"""The linear map under which a posterior is nearest to standard normal, by the Fisher divergence (Seyboldt et al.).

It is found from draws and their gradients, so a normal posterior needs only a few, which need not have converged.
"""

from typing import Any, NamedTuple

import numpy as np

_MOST_FOR_FULL_RANK, _RANK = 24, 8
_LARGEST = 1e4  # beside which rounding does not yet swamp the doubt


class Metric(NamedTuple):
    """A scale for each coordinate, after a stretch along a few orthogonal directions. Any axes before are chains."""

    scales: Any
    directions: Any
    """(direction, coordinate)"""
    stretches: Any

    @classmethod
    def diagonal(cls, scales: np.ndarray) -> Metric:
        *chains, size = scales.shape
        rank = size if size <= _MOST_FOR_FULL_RANK else _RANK
        return cls(scales, np.zeros((*chains, rank, size)), np.ones((*chains, rank)))

    def moves(self, standard: Any) -> Any:
        """From (draw, coordinate)."""
        along = standard @ self.directions.mT * (self.stretches[..., None, :] - 1)
        return self.scales[..., None, :] * (standard + along @ self.directions)

    def gradients(self, standard: Any) -> Any:
        """From those in the standard coordinates."""
        return Metric(1 / self.scales, self.directions, 1 / self.stretches).moves(standard)

    def refitted(self, moves: np.ndarray, gradients: np.ndarray) -> Metric:
        """To (draw, coordinate), each less its chain's mean. Where nothing moved, it stays as it is."""
        with np.errstate(all="ignore"):
            scales = ((moves**2).sum(-2) / (gradients**2).sum(-2)) ** 0.25
            is_known = np.isfinite(np.log(scales))
            scales = np.where(is_known, scales, self.scales)
            both = np.concatenate([moves / scales[..., None, :], gradients * scales[..., None, :]], axis=-2)
            both = np.where(is_known[..., None, :], both, 0)
            both = np.nan_to_num(both / np.fmax(np.abs(both).max((-2, -1), keepdims=True) / _LARGEST, 1))
        (count, size), rank = moves.shape[-2:], self.stretches.shape[-1]
        basis = np.eye(size)
        if size > 2 * count + rank:
            basis = np.linalg.qr(np.concatenate([both, self.directions], axis=-2).mT)[0]
            both = both @ basis
        # With fewer draws than coordinates, most directions would otherwise be told by noise.
        doubt = min(size / count, (size / count) ** 2) * np.eye(both.shape[-1])
        of_moves, of_gradients = (each.mT @ each / count + doubt for each in np.split(both, 2, axis=-2))
        root = np.linalg.cholesky(of_gradients)
        values, vectors = np.linalg.eigh(root.mT @ of_moves @ root)
        half = np.linalg.solve(root.mT, vectors * np.abs(values[..., None, :]) ** 0.25)
        variances, vectors = np.linalg.eigh(half @ half.mT)  # the geometric mean of one and the other's inverse
        logs = np.log(np.maximum(variances, 1e-12))
        chosen = np.argsort(-np.abs(logs))[..., :rank]
        directions = (basis @ np.take_along_axis(vectors, chosen[..., None, :], axis=-1)).mT
        # The last digits depend on how many threads LAPACK has, and a chain would magnify them.
        return Metric(scales, directions.round(6), np.exp(np.take_along_axis(logs, chosen, axis=-1).round(3) / 2))
