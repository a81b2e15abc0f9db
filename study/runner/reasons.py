"""Why fits did not converge or gave no estimate, in the words that a store keeps."""

from collections import defaultdict

import numpy as np

from ..definition import Estimates, Trouble
from ..store.records import PREFIXES, Outcome

Reasons = dict[int, str]

_WORDS = {
    Trouble.NONE: "the method itself says so",
    Trouble.CHAINS: "the chains disagree (R-hat is too high)",
    Trouble.FEW_DRAWS: "there are too few effective draws",
    Trouble.DIVERGENT: "too many transitions diverge, so part of the posterior may be missed",
    Trouble.INTERVAL: "a limit of the profile interval of {} was not found",
    Trouble.SEARCH: "the search did not settle on a maximum",
    Trouble.MODES: "there are two or more modes, far apart",
    Trouble.UNIDENTIFIED: "the data cannot identify {}",
    Trouble.INFINITE: "the likelihood rises for ever along {}, as under separation or with counts that are all zero",
    Trouble.STUCK: "the fit never left its start",
    Trouble.IMPOSSIBLE: "the data have no probability under the model, or hold a NaN that it does not mask",
}
_MOST_NAMED = 4


def reasons_in(estimates: Estimates, lanes: range) -> Reasons:
    """The gravest trouble of each of these fits that has one, by its place among them."""
    found: dict[int, list[tuple[bool, int, str]]] = defaultdict(list)
    for name, estimate in estimates.items():
        if np.all(estimate.converged) or not np.size(estimate.estimate):
            continue
        is_number = np.asarray(estimate.estimate).dtype.kind != "U"
        parts = np.broadcast_arrays(
            np.where(np.isnan(estimate.estimate), estimate.p_value, estimate.estimate) if is_number else 0,
            estimate.converged,
            estimate.trouble,
            estimate.rhat,
        )
        values, converged, trouble, rhat = (part[lanes].reshape(len(lanes), -1) for part in parts)
        # A score, or a fit judged as a whole, may pass on the verdict without its code.
        trouble = np.where((trouble == Trouble.NONE) & np.isfinite(rhat), Trouble.CHAINS, trouble)
        for lane in np.flatnonzero(~converged.astype(bool).all(1)):
            worst = int(trouble[lane][converged[lane] == 0].max())
            found[int(lane)].append((not np.isfinite(values[lane]).all(), worst, name))
    reasons = {}
    for place, troubles in found.items():
        has_failed, worst, _ = max(troubles)
        names = ", ".join([name for _, code, name in troubles if code == worst][:_MOST_NAMED])
        prefix = PREFIXES[Outcome.FAILED if has_failed else Outcome.UNCONVERGED]
        reasons[place] = prefix + _WORDS[Trouble(worst)].format(names)
    return reasons
