"""Requests that cannot be carried out are refused before anything is fitted or written."""

import re
import shlex
from dataclasses import fields

import pytest

import study
from study.cli import main
from study.counts.plan import request as counts
from study.counts.plan.choices import CountEfforts, count_choices
from study.io.arguments import Range
from study.movement.plan import request as movement
from study.planning.options import Running, numbers

STATED = "counts --rate 6 --cv 0.4 --repeatability 0.5 --cost-hour 10"
PILOT = "counts pilot.csv --exposure minutes --exposure-unit 1min --cost-hour 10"
TRACKS = "movement --step 6h --cost-animal 100"
REFUSED = {
    STATED: "Give a target",
    f"{STATED} --rmse 0.1 --bias 0.1": "one target",
    f"{STATED} --rmse 0.1 --measure bias": "contradicts",
    f"{STATED} --budget 900 --measure rsme": "Did you mean 'rmse'",
    f"{STATED} --rmse -0.1": "--rmse",
    f"{STATED} --rmse nan": "--rmse",
    f"{STATED} --rmse 5": "--rmse 5",
    f"{STATED} --rmse 0.1 --cost-individual -5": "--cost-individual",
    f"{STATED} --rmse 0.1 --cost-individual inf": "--cost-individual",
    f"{STATED} --rmse 0.1 --cost-hour 0": "cost nothing",
    f"{STATED} --budget 99 --length 30min:2h": "10 individuals, each watched twice for 30 minutes, at 100",
    f"{STATED} --power 0.8": "no power",
    f"{STATED} --r2 0.3 --power 80": "--power",
    f"{STATED} --r2 0 --power 0.8": "no effect",
    f"{STATED} --rmse 0.1 --individuals 50:10": "backwards",
    f"{STATED} --rmse 0.1 --individuals many": "not 'many'",
    f"{STATED} --rmse 0.1 --individuals 10:1e9": "--individuals",
    f"{STATED} --rmse 0.1 --repeats 1": "--repeats",
    f"{STATED} --rmse 0.1 --length 30": "no unit",
    f"{STATED} --rmse 0.1 --individuals 5:5000 --repeats 2:48 --length 1s:100d": "the limit is 20,000",
    f"{STATED} --rmse 0.1 --covariate observation": "only where the count is a response",
    f"{STATED} --rmse 0.1 --formula y~1": "pilot's file",
    f"{STATED} --rmse 0.1 --thoroughness 0": "--thoroughness",
    f"{STATED} --rmse 0.1 cluster.wokers=2": "wokers",
    f"{STATED} --rmse 0.1 --out pilot.csv": "as the output folder",
    f"{STATED} --rmse 0.1 --out .": "already holds files",
    "counts --rate 6 --cv 0.4 --cost-hour 1 --rmse 0.1": "--repeatability or --r2",
    "counts --rate 6 --cv 0.4 --r2 0.3 --repeats 2 --cost-hour 1 --rmse 0.1": "need a repeatability",
    "counts pilot.csv --formula visits~(1|nest) --cost-hour 1 --rmse 0.1": "--exposure-unit",
    f"{PILOT} --formula visits~(1|nest) --each site=2 --rmse 0.1": "Unknown grouping factor besides the individual",
    f"{PILOT} --formula visits~(1|nest)+(1|site) --individual nest --each site=0 --rmse 0.1": "--each site",
    f"{PILOT} --formula visits~(1|nest) --term age --rmse 0.1": "a coefficient of the pilot's own formula",
    "counts . --cost-hour 1 --rmse 0.1": "no model.json",
    f"{PILOT} --formula visits~(1|nest) --budget 3": "below the smallest design",
    f"{PILOT} --formula vists~(1|nest) --rmse 0.1": "vists",
    f"{PILOT} --formula visits~1 --rmse 0.1": "need a repeatability",
    f"{PILOT} --formula visits~(1|nest)+(1|site) --rmse 0.1": "--individual",
    f"{PILOT} --formula visits~(1|nest) --individual site --rmse 0.1": "Choose from: nest",
    f"{PILOT} --formula visits~(1|nest) --question response --rmse 0.1": "no R²",
    TRACKS: "Give a target",
    f"{TRACKS} --rmse 0.1": "--parameter",
    f"{TRACKS} --state-rmse 0.6": "--state-rmse",
    f"{TRACKS} --rmse 0.1 --parameter gama1": "Did you mean 'gamma1'",
    f"{TRACKS} --budget 150": "below the smallest design",
    f"{TRACKS} --state-rmse 0.3 --tag gps=-1": "--tag gps",
    f"{TRACKS} --state-rmse 0.3 --tag vhf=1": "Unknown tag",
    f"{TRACKS} --state-rmse 0.3 --tag gps": "TYPE=PRICE",
    f"{TRACKS} --state-rmse 0.3 --value gamma2=0.96": "gamma2 must lie between",
    f"{TRACKS} --state-rmse 0.3 --days 1": "Raise --days",
    f"{TRACKS} --state-rmse 0.3 --days 10:9000": "Narrow the ranges",
    "movement --cost-animal 1 --state-rmse 0.3": "--step",
    "movement pilot.csv --cost-animal 1 --state-rmse 0.3": "study fit tracks",
}


@pytest.mark.parametrize(("words", "cause"), REFUSED.items())
def test_refused_at_once_with_the_cause(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for module, name in ((counts, "fit_posed"), (counts, "make_plan"), (movement, "make_plan")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("something ran"))
    rows = "".join(f"{row * 7 % 11},60,n{row % 6},s{row % 4}\n" for row in range(24))
    (tmp_path / "pilot.csv").write_text(f"visits,minutes,nest,site\n{rows}")
    kind, *options = shlex.split(words)
    assert main(["plan", kind, "--out", "plan", *options]) == 2
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["pilot.csv"]


@pytest.mark.parametrize("plan", [study.plan_counts, study.plan_movement])
def test_a_misspelt_keyword_is_refused_with_the_nearest(plan):
    with pytest.raises(study.InputError, match=r"Unknown option 'budgte'\. Did you mean 'budget'"):
        plan(budgte=100)


@pytest.mark.parametrize(
    ("plan", "records", "others"),
    [
        (study.plan_counts, (counts.PilotOptions, counts.CountScenario, CountEfforts, Running), counts._OF_THE_MODEL),
        (study.plan_movement, (movement.TrackEfforts, Running), ()),
    ],
)
def test_the_docstring_names_every_keyword(plan, records, others):
    keywords = {*others, *(field.name for record in records for field in fields(record))}
    assert keywords <= set(re.findall(r"\w+", plan.__doc__))


@pytest.mark.parametrize(
    ("given", "levels"), [("3:9", [3, 4, 8, 9]), ("9, 3,3", [3, 9]), (5, [5]), (range(2, 5), [2, 3, 4]), ("4:4", [4])]
)
def test_levels_are_one_a_list_or_a_range(given, levels):
    assert numbers("n", given, int, Range(at_least=1), [2, 4, 8, 16]) == levels


def test_a_design_costs_its_individuals_observations_and_hours():
    choices = count_choices("repeatability", CountEfforts(30, 3, "20min", 50, 7, 12), 6.0, usual_repeats=3)
    assert choices.costs.tolist() == [30 * 50 + 90 * 7 + 30 * 12]
    assert choices.describe(0) == "30 individuals, each watched 3 times for 20 minutes"


@pytest.mark.parametrize("rate", [0.02, 6, 3000])
def test_the_usual_lengths_hold_about_1_to_60_events(rate):
    events = count_choices("response", CountEfforts(30, cost_hour=1), rate, usual_repeats=None).efforts["hours"] * rate
    assert (events.min(), events.max()) == pytest.approx((1, 60), rel=0.4)
