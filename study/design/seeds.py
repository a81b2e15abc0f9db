"""Random keys that depend on the seed, a cell's levels, the replicate and the method, and on nothing else."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..io.levels import level_key

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Keys:
    seed: int
    unkeyed: Mapping[str, Any] = field(default_factory=dict)
    """The level at which each factor is left out, so that adding it to a study changes no number."""

    def words(self, levels: Mapping[str, Any], replicates: range, method: str | None = None) -> np.ndarray:
        """Two 32-bit words for each replicate: the simulator's key, or the named method's."""
        identity = json.dumps([self.seed, self.keyed(levels), method], sort_keys=True).encode()
        stream = np.frombuffer(hashlib.sha256(identity).digest()[:8], "<u8")
        # SplitMix64: a bijection, so that no two replicates of a cell share a key.
        state = stream + np.arange(replicates.start, replicates.stop, dtype=np.uint64) * _GOLDEN_GAMMA
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
        return np.stack([state >> 32, state & 0xFFFFFFFF], axis=1).astype(np.uint32)

    def keyed(self, levels: Mapping[str, Any]) -> list[tuple[str, Any]]:
        return [
            (name, _whole(levels[name]))
            for name in sorted(levels)
            if name not in self.unkeyed or level_key(levels[name]) != level_key(self.unkeyed[name])
        ]


def _whole(level: Any) -> Any:
    """1 and 1.0 are the same level."""
    if isinstance(level, Mapping):
        return {name: _whole(item) for name, item in level.items()}
    if isinstance(level, list):
        return list(map(_whole, level))
    return int(level) if isinstance(level, float) and level.is_integer() else level
