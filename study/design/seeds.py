"""Random keys that depend on the seed, a cell's levels, the replicate and the method, and on nothing else."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def key_words(seed: int, levels: Mapping[str, Any], replicates: range, method: str | None = None) -> np.ndarray:
    """Two 32-bit words for each replicate: the simulator's key, or the named method's."""
    # 1 and 1.0 are the same level.
    plain = {
        name: int(level) if isinstance(level, float) and level.is_integer() else level for name, level in levels.items()
    }
    identity = json.dumps([seed, sorted(plain.items()), method]).encode()
    stream = np.frombuffer(hashlib.sha256(identity).digest()[:8], "<u8")
    # SplitMix64: a bijection, so that no two replicates of a cell share a key.
    state = stream + np.arange(replicates.start, replicates.stop, dtype=np.uint64) * _GOLDEN_GAMMA
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    state ^= state >> 31
    return np.stack([state >> 32, state & 0xFFFFFFFF], axis=1).astype(np.uint32)
