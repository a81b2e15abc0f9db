"""The search, on made-up surfaces whose true optimum is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from study import StudyError
from study.planning.aims import Bias, IntervalWidth, Power, Rmse
from study.planning.chance import outlook
from study.planning.options import crossed, ladder
from study.planning.search import DesignSearch, Pace, Reading

PACE = Pace(scouts=20, rounds=4, visits=5, replicates=512, work=400_000, unit=64)
EFFORTS = crossed(n=[n for n in ladder(1.08, 400) if n >= 10], repeats=[1, 2, 3, 4, 6], events=[1, 2, 4, 8, 16, 32])


def landscape(seed):
    """Costs, and the standard error of an estimate."""
    generator = np.random.default_rng(seed)
    n, repeats, events = EFFORTS.to_numpy(float).T
    a, b, c, d = generator.lognormal([-1.5, -1.5, 0, 0], 0.6)
    error = np.sqrt((a + b / repeats + c / (repeats * events) + d / (repeats * events) ** 2) / (n - 4))
    each, visit, event = generator.lognormal([3, 2, 0], 1)
    return n * (each + repeats * (visit + events * event)), error


def truth_of(measure, error):
    return {"rmse": error, "interval_width": 3.92 * error, "power": ndtr(0.28 / error - 1.96), "bias": -3 * error**2}[
        measure
    ]


def searched(aim, costs, error, seed, failing=None):
    """The finished search, and everything that it asked for."""
    search = DesignSearch(EFFORTS, costs, (EFFORTS["n"] * EFFORTS["repeats"]).to_numpy(), aim, PACE, seed)
    truth = truth_of(aim.measure, error)

    def read(candidate, replicates):
        generator = np.random.default_rng([seed, candidate])
        normal = generator.standard_normal(replicates.stop)[replicates.start :]
        true, failed = truth[candidate], len(normal) // 2 if failing is not None and failing[candidate] else 0
        losses = {
            "rmse": (true * normal) ** 2,
            "interval_width": true * (1 + 0.2 * normal),
            "power": ndtr(normal) < true,
            "bias": true + error[candidate] * normal,
        }[aim.measure]
        value, mcse = losses.mean(), losses.std() / len(losses) ** 0.5
        if aim.measure == "rmse":
            value, mcse = value**0.5, mcse / 2 / value**0.5
        return Reading(value, mcse, len(losses), failed)

    steps, requests, readings = search.steps(), [], None
    while True:
        try:
            requests.append(steps.send(readings))
        except StopIteration:
            return search, requests
        readings = {candidate: read(candidate, replicates) for candidate, replicates in requests[-1].items()}


@pytest.mark.parametrize("aim", [Rmse(0.1, None), IntervalWidth(0.3, None), Power(0.8, None)])
def test_the_choice_is_good_enough_and_nearly_the_cheapest(aim):
    measure, excess = aim.measure, []
    for seed in range(6):
        costs, error = landscape(seed)
        search, _ = searched(aim, costs, error, seed)
        chosen = search.choice.candidate
        assert search.passes(search.choice.reading)
        assert aim.is_met(truth_of(measure, error[chosen] / 1.02))
        excess.append(costs[chosen] / costs[aim.is_met(truth_of(measure, error))].min())
    assert np.median(excess) < 1.05
    assert sorted(excess)[-2] < 1.1


def test_a_bias_counts_in_either_direction():
    costs, error = landscape(0)
    search, _ = searched(Bias(0.03, None), costs, error, 0)
    assert truth_of("bias", error[search.choice.candidate]) == pytest.approx(-0.028, abs=0.004)


def test_a_budget_is_kept_and_well_spent():
    for seed in range(4):
        costs, error = landscape(seed)
        budget = np.quantile(costs, 0.4)
        search, _ = searched(Rmse(None, budget), costs, error, seed)
        assert costs[search.reached > 0].max() <= budget
        assert error[search.choice.candidate] < 1.05 * error[costs <= budget].min()


def test_an_impossible_target_ends_at_the_best_there_is():
    costs, error = landscape(1)
    search, _ = searched(Rmse(error.min() / 2, None), costs, error, 1)
    assert not search.passes(search.choice.reading)
    assert error[search.choice.candidate] < 1.08 * error.min()


def test_confirmation_uses_replicates_that_the_search_never_saw():
    search, requests = searched(Rmse(0.1, None), *landscape(2), 2)
    for candidate, fresh, _ in search.confirmations:
        before = requests[: requests.index({candidate: fresh})]
        assert all(request.get(candidate, range(0)).stop <= fresh.start for request in before)
    assert search.reached.max() <= search.most_replicates


def test_a_design_whose_fits_often_fail_is_not_chosen():
    costs, error = landscape(3)
    aim = Rmse(0.1, None)
    usual = searched(aim, costs, error, 3)[0].choice.candidate
    failing = (EFFORTS["events"] <= EFFORTS["events"][usual]).to_numpy()
    search, _ = searched(aim, costs, error, 3, failing)
    assert search.passes(search.choice.reading)
    assert not failing[search.choice.candidate]


def test_no_usable_fit_is_an_error():
    costs, error = landscape(0)
    with pytest.raises(StudyError, match="usable"):
        searched(Rmse(0.1, None), costs, error * np.nan, 0)


@pytest.mark.parametrize(("spread", "target"), [(0.2, 0.11), (0.2, 0.085), (0.0, 0.105)])
def test_the_chance_is_over_the_posterior_and_not_over_monte_carlo_noise(spread, target):
    generator = np.random.default_rng(0)
    draws = {name: generator.lognormal(size=1000) for name in ("rate", "cv", "r2")}
    rmse = 0.1 * (draws["cv"] ** 0.8 / draws["rate"] ** 0.6) ** spread
    drawn = pd.Series(generator.integers(1000, size=4096))
    losses = pd.Series((rmse[drawn] * generator.standard_normal(len(drawn))) ** 2)
    found = outlook(Rmse(target, None), draws, losses, drawn, 0)
    assert found.chance == pytest.approx((rmse <= target).mean(), abs=0.06)
    assert (found.lower, found.upper) == pytest.approx(np.quantile(rmse, (0.1, 0.9)), rel=0.08)


def test_a_few_noisy_replicates_give_no_chance_to_an_absurd_target():
    generator = np.random.default_rng(0)
    draws = {name: generator.normal(size=1000) for name in "abcdefgh"}
    drawn, losses = pd.Series(generator.integers(1000, size=24)), pd.Series((0.1 * generator.standard_normal(24)) ** 2)
    assert outlook(Rmse(0.001, None), draws, losses, drawn, 0).chance_upper == 0
