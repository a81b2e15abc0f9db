"""What a plan says and writes, on made-up surfaces."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from study.counts.plan.choices import CountEfforts, count_choices
from study.counts.plan.population import CountPopulation
from study.counts.plan.problem import count_problem
from study.counts.plan.question import CountScenario
from study.planning.aims import Bias, IntervalWidth, Power, Rmse
from study.planning.chance import Outlook
from study.planning.planner import Plan
from study.planning.problem import Pilot
from study.planning.search import DesignSearch, Reading

STATED = Pilot({"rate": 6.0, "cv": 0.5, "r2": 0.3, "repeatability": 0.5}, {})
POPULATION = CountPopulation.without_pilot().with_one_covariate("individual")
CHOICES = count_choices("response", CountEfforts("10:100", "2,4", "30min:2h", 50, 10, 15), 6.0, usual_repeats=3)
ERROR_FORMULA = "((0.2 + 0.4 / repeats + 0.5 / repeats / hours) / individuals) ** 0.5"
ERROR = CHOICES.efforts.eval(ERROR_FORMULA)


def planned(aim, *, choices=CHOICES, pilot=STATED, outlook=None, failed=0.0, coverage=0.95):
    error = choices.efforts.eval(ERROR_FORMULA)
    truth = {"power": 1 - 2 * error, "bias": -error}.get(aim.measure, error)
    problem = count_problem("response", CountScenario(), aim, POPULATION, pilot, choices)
    search, rows = DesignSearch(choices.efforts, choices.costs, problem.sizes, aim, problem.pace, 0), {}
    steps, readings = search.steps(), None
    try:
        while True:
            asked = steps.send(readings).items()
            readings = {c: Reading(truth[c], 0.1 / len(r) ** 0.5, len(r), int(failed * len(r))) for c, r in asked}
            names = aim.measure, f"{aim.measure}_mcse", "n_fits", "n_failed"
            rows |= {c: dict(zip(names, each[:4], strict=True), coverage=coverage) for c, each in readings.items()}
    except StopIteration:
        return Plan(
            problem, search, pd.DataFrame.from_dict(rows, orient="index"), rows[search.choice.candidate], outlook
        )


@pytest.mark.parametrize(
    ("aim", "verdict", "words"),
    [
        (Rmse(0.12, None), "met", "meets the target of 0.12."),
        (Power(0.8, None), "met", "meets the target of 80%."),
        (Bias(None, 5000), "best", "The best use of a budget of 5,000 is"),
        (Rmse(0.01, None), "impossible", "within the ranges; the best that can be had is 100 individuals"),
        (Rmse(0.08, 3000), "impossible", "within the budget and the ranges"),
        (Rmse(0.999 * ERROR.min(), None), "unconfirmed", "No design was confirmed"),
    ],
)
def test_the_sentence_the_table_and_the_page_agree(aim, verdict, words, tmp_path):
    plan = planned(aim)
    assert plan.verdict == verdict
    assert words in plan.recommendation
    table = pd.read_csv(plan.save(tmp_path) / "plan.csv")
    (chosen,) = table[table["recommended"]].itertuples()
    assert len(table) == len(ERROR)
    assert f"{chosen.individuals} individuals" in plan.recommendation
    assert chosen.cost <= (aim.budget or np.inf)
    assert getattr(chosen, "meets_target", True) == plan.succeeded
    assert plan.recommendation.split(",")[0] in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_frontier_improves_with_cost_and_alternatives_are_nearly_as_cheap():
    plan = planned(Rmse(0.12, None))
    frontier, others = (plan.table.query(name) for name in ("frontier", "alternative"))
    assert ERROR[frontier.index].iloc[::4].is_monotonic_decreasing
    assert len(others) > 1
    assert (ERROR[others.index] <= 0.12 * 1.02).all()  # they are predicted, and not confirmed
    assert (others["cost"] <= 1.15 * plan.design["cost"]).all()


@pytest.mark.parametrize(
    ("efforts", "ends"),
    [
        (CountEfforts("10:100", 2, "1h", 50), None),
        (CountEfforts("10:20", 2, "1h", 50), "the top of --individuals"),
        (CountEfforts("80:100", 2, "1h", 50), "the bottom of --individuals"),
        (CountEfforts("10:100", 2, "30min,2h", 50), "the top of --length"),
    ],
)
def test_a_design_at_the_end_of_a_range_is_pointed_out(efforts, ends):
    plan = planned(Rmse(0.12, None), choices=count_choices("response", efforts, 6.0, usual_repeats=3))
    assert plan.warnings == ([f"The design is at {ends}: a wider range may hold a better one."] if ends else [])


def test_many_failed_fits_give_no_recommendation():
    plan = planned(Rmse(0.12, None), failed=0.2)
    assert (plan.verdict, plan.succeeded) == ("failing", False)
    assert "failed, and are left out" in str(plan)


@pytest.mark.parametrize(("coverage", "warned"), [(0.94, False), (0.8, True)])
def test_narrow_intervals_that_miss_the_truth_are_pointed_out(coverage, warned):
    plan = planned(IntervalWidth(0.12, None), coverage=coverage)
    expected = ["The intervals are too narrow to trust: only 80% hold the truth."] if warned else []
    assert [warning for warning in plan.warnings if "intervals" in warning] == expected


def test_a_low_chance_comes_with_a_safer_design_and_a_vague_pilot_with_a_warning():
    aim, pilot = Rmse(0.12, None), replace(STATED, draws={"cv": np.linspace(0.1, 0.9, 100)})
    plan = planned(aim, pilot=pilot, outlook=Outlook(0.1, 0.14, 0.135, 0.55, 0.5, 0.6))
    assert "meets the target is 55%" in str(plan)
    assert "For about 80%" in str(plan)
    assert "too small" not in str(plan)
    assert "too small to plan from: the effort needed" in str(replace(plan, outlook=plan.outlook._replace(upper=0.25)))
    assert "too small to plan from: cv could be" in str(planned(aim, pilot=replace(pilot, vague=["cv"])))
