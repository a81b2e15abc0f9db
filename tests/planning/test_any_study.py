"""Plans for a user's own study, on problems with closed forms."""

import jax
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import stats

import study
from study import Compiled, Estimate, InputError, Study
from study.planning.cost import costs_of

pytestmark = pytest.mark.usefixtures("no_workers")


def simulate(key, n=10.0, visits=1.0, effect=0.3, spread=1.0, overconfidence=1.0):
    error = spread * ((0.3 + 0.7 / visits) / n) ** 0.5
    return {"mean": effect + error * jax.random.normal(key), "error": error / overconfidence}, {"effect": effect}


def z_test(mean, error):
    return {"effect": Estimate(mean, error, p_value=2 * norm.sf(abs(mean) / error))}


STUDY = Study(simulate, {"z": Compiled(z_test)})


def power(n, visits=1, spread=1):
    return stats.norm.cdf(0.3 / spread / np.sqrt((0.3 + 0.7 / visits) / n) - 1.96)


def test_the_plan_holds_in_every_scenario_at_nearly_the_least_cost(tmp_path):
    efforts, factors = {"n": "10:300:1", "visits": "1:8:1"}, {"spread": [0.7, 1.2], "effect": [0, 0.3]}
    plan = study.plan(STUDY, effort=efforts, cost="n * (10 + 2 * visits)", power=0.8, factors=factors, out=tmp_path)
    table = plan.table.assign(true=power(plan.table["n"], plan.table["visits"], 1.2))
    assert table.query("recommended")["true"].item() > 0.8 - 2 * plan.design["power_mcse"]
    assert plan.design["cost"] < 1.08 * table.query("true >= 0.8")["cost"].min()
    assert plan.scenarios["spread"].tolist() == [0.7, 1.2]
    assert "worst of 2 scenarios, which is spread=1.2" in str(plan)
    assert (tmp_path / "plan.csv").read_text().startswith("n,visits,cost")


@pytest.mark.parametrize(
    ("sides", "result"),
    [(2, lambda mean, error: Estimate(mean, error)), (1, lambda mean, error: Estimate(p_value=norm.sf(mean / error)))],
)
def test_power_from_a_test_that_rejects_too_often_is_not_credited(sides, result):
    liberal = Study(simulate, {"z": Compiled(lambda mean, error: {"effect": result(mean, error)})})
    plan, critical = (
        study.plan(liberal, "factors.overconfidence=1.6", effort={"n": "10:300:1"}, power=0.8),
        stats.norm.isf(0.05 / sides),
    )
    assert plan.design["type_i_error"] == pytest.approx(sides * stats.norm.sf(critical / 1.6), abs=0.015)
    assert stats.norm.cdf(0.3 * plan.design["n"] ** 0.5 - critical) == pytest.approx(0.81, abs=0.025)
    assert "reject true nulls too often" in plan.warnings[0]


def test_any_measure_may_be_the_aim():
    close = {"close": lambda estimate, truth: np.mean(abs(estimate - truth) < 0.2)}
    for options, least in (
        ({"measure": "empirical_se", "at_most": 0.1}, 100),
        ({"measure": "close", "at_least": 0.9, "measures": close}, (1.645 / 0.2) ** 2),
    ):
        plan = study.plan(STUDY, effort={"n": "10:300:1"}, thoroughness=0.5, **options)
        assert plan.design["n"] == pytest.approx(1.03 * least, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": {"m": "1:9"}}, "Unknown factor 'm'"),
        ({"effort": {"n": "9:1"}}, "backwards"),
        ({"effort": {"n": "1:9", "visits": "1,2"}}, "Say what a design costs"),
        ({"cost": "n - 5"}, "positive number"),
        ({"cost": "spread * n", "factors": {"spread": [1, 2]}}, "Unknown factor in --cost"),
        ({"quantity": "efect"}, "Did you mean 'effect'"),
        ({"factors": {"effect": 0}}, "no effect to detect"),
        ({"under_null": {"effect": "spread"}}, "the true effect is 1, not its null of 0"),
        ({"power": None, "measure": "mean"}, "Give a target for mean"),
    ],
)
def test_a_bad_request_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        study.plan(STUDY, **{"effort": {"n": "1:9"}, "power": 0.8, **options})


def test_a_cost_is_arithmetic_and_nothing_else():
    levels = {"n": np.array([4, 9]), "tag": np.array(["gps", "argos"])}
    assert costs_of("2 * n^2 - -1 + ceil(n / 5) + max(n, 5) + 100 * (tag == 'gps')", levels, 2).tolist() == [139, 174]
    for text in ("__import__('os').getcwd()", "n.real", "[n][0]", "n if n else 1", "9^9^9^9", "tag", "n +", "(" * 400):
        with pytest.raises(InputError):
            costs_of(text, levels, 2)
