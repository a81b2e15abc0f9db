"""`study plan DESIGN`: plan any study, with some of its factors as the efforts."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.measures.own import OwnMeasures
from ..analysis.measures.performance import MEASURES
from ..analysis.measures.rules import Rules
from ..analysis.measures.summary import checked_measures
from ..definition import Asked, Study
from ..design.cells import as_list, checked_levels, expand_cells, factors_of
from ..design.config import compose_config
from ..design.loading import load_study, user_code
from ..design.resolving import Design, resolve
from ..design.spelling import parse_value, scalar, unspelled
from ..engines.computing import computing
from ..errors import InputError, require_known
from ..io.arguments import FilePath, arguments_for
from ..io.levels import Levels, as_column, as_typed, cell_key, describe
from ..io.output import terminal
from ..runner.apart import Apart
from ..runner.driver import off_the_gpus
from ..runner.fitting import fitter_of
from ..runner.launching import preloading
from ..runner.preflight import outline_methods
from ..runner.shipping import pickle_with_users_files
from ..runner.simulation import Simulator
from .aims import Aim, Bias, IntervalWidth, Power, Rmse, aim_at, aim_of
from .cost import costs_of
from .options import EffortLevels, Running, crossed, record, require_options
from .planner import Plan, make_plan
from .problem import Choices, Pilot, Problem
from .search import Pace

_AIMS = (Rmse, Bias, IntervalWidth, Power)
_MOST_CANDIDATES, _MOST_RUNGS = 8000, 400
_MOST_EFFORTS, _MOST_SCENARIOS = 5, 32
_MOST_CELLS = 40_000


@off_the_gpus()
def plan(
    design: FilePath | Study,
    /,
    *overrides: str,
    effort: Mapping[str, EffortLevels],
    cost: str | None = None,
    method: str | None = None,
    quantity: str | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    alpha: float | None = None,
    under_null: Mapping[str, Any] | None = None,
    measures: OwnMeasures | None = None,
    factors: Mapping[str, Any] | None = None,
    **options: Any,
) -> Plan:
    """Find the cheapest levels of some factors that meet a target in every scenario, or the best within a budget.

    design, overrides, factors: as for `run`. Each combination of the other factors' levels is a scenario.
    effort: each factor to choose, with its levels as a list, "10,20,50", or a range "10:200" or "10:200:2".
    cost: arithmetic in the efforts, such as "500 * clusters + 20 * clusters * size". With one effort, that effort.
    method, quantity: what to plan for, where the study has several.
    power, rmse, bias, interval_width: the target. Or name any `measure`, with `at_least` or `at_most`.
    budget: the most to spend. Without a target, the plan makes the best of `measure`.
    alpha: of the test. under_null: the levels that make the null true, where they cannot be found.
    measures: your own, as for `table`.
    thoroughness, seed, cluster, out, overwrite, quiet: as for `plan_counts`.
    """
    require_options(options, _AIMS, Running)
    config = compose_config(None if isinstance(design, Study) else design, overrides, {"factors": factors or {}})
    if not isinstance(design, Study) and not config["study"]:
        raise InputError("The design names no study. Add a line such as: study: my_study.py")
    study = design if isinstance(design, Study) else load_study(config["study"])
    running = record(Running, {"seed": config["seed"], "cluster": config["cluster"], **options})
    offered = list(study.methods) if config["methods"] is None else as_list(config["methods"])
    method = _chosen(method, study.methods if method else offered, "method")
    config |= {"methods": [method], "mode": "performance", "until": compose_config(None)["until"]}

    scenarios, efforts = _scenarios_and_efforts(study, config, effort)
    config |= {"factors": {}, "exclude": []}
    probe = resolve(config | {"cells": [_listed(scenarios[0] | efforts.iloc[len(efforts) // 2].to_dict())]}, study)
    with preloading(), computing():
        quantity = _quantity(probe, quantity)
        rules = Rules(asked=Asked(config["level"], study.nulls), when_fitted=Asked(config["level"], study.nulls))
        rules = rules.changed([], alpha=alpha, level=None, nulls=None, is_store=False)
        own = checked_measures(measures or {})
        aim = _aim(options, at_least, at_most, quantity, rules, own)
        nulls: list[Levels] = []
        if isinstance(aim, Power):
            scenarios, nulls = _alternatives_and_nulls(probe, scenarios, list(efforts), quantity, under_null or {})
        choices = _choices(efforts, scenarios, cost)
        choices.require_affordable(aim.budget)
        fixed = {name: level for name, level in scenarios[0].items() if all(one[name] == level for one in scenarios)}
        problem = Problem(
            aim=aim,
            subject=f"{quantity} by {method}",
            quantities=dict.fromkeys([*(kind for kind in _AIMS if kind.measure != aim.measure), type(aim)], quantity),
            choices=choices,
            pilot=Pilot({}, {}),
            study=study,
            levels=efforts,
            settings=config,
            sizes=choices.costs,
            pace=_pace(len(efforts.columns)),
            assumptions=f"Held fixed: {describe(fixed) if fixed else 'nothing'}.",
            scenarios=scenarios,
            under_null=nulls,
            rules=rules,
            own_measures=own,
        )
        return make_plan(problem, running, terminal(quiet=running.quiet))


def _pace(efforts: int) -> Pace:
    return Pace(
        scouts=6 * efforts,
        rounds=2 + 2 * min(efforts, 2),
        visits=1 + 2 * efforts,
        replicates=512,
        work=math.inf,
        unit=16,
    )


def _chosen(given: str | None, known: Any, what: str) -> str:
    if given is None and len(known) != 1:
        raise InputError(f"Name the {what} to plan for with --{what}. Choose from: {', '.join(known)}.")
    require_known(given := next(iter(known)) if given is None else given, known, what)
    return str(given)


def _listed(levels: Levels) -> dict[str, list[Any]]:
    return {name: [level] for name, level in levels.items()}


def _scenarios_and_efforts(
    study: Study, config: Mapping[str, Any], effort: Mapping[str, EffortLevels]
) -> tuple[list[Levels], pd.DataFrame]:
    """The design's cells without the efforts; and the candidates that the study's own check allows in them all."""
    if not isinstance(effort, Mapping) or not 1 <= len(effort) <= _MOST_EFFORTS:
        raise InputError(f"Give 1 to {_MOST_EFFORTS} factors to choose, as in --effort n=10:200.")
    for name in effort:
        require_known(name, factors_of(study.simulate), "factor")
    ends = {name: _levels(study, name, given, 2) for name, given in effort.items()}
    rest = {
        "factors": config["factors"] | {name: levels[:1] for name, levels in ends.items()},
        "cells": [{name: entry[name] for name in entry if name not in effort} for entry in as_list(config["cells"])],
        "exclude": [entry for entry in as_list(config["exclude"]) if effort.keys().isdisjoint(entry)],
    }
    with user_code("Impossible design"):
        cells = expand_cells(replace(study, check=None), rest)
    scenarios = [{name: level for name, level in cell.items() if name not in effort} for cell in cells]
    if len(scenarios) > _MOST_SCENARIOS:
        raise InputError(f"The other factors give {len(scenarios):,} scenarios; the limit is {_MOST_SCENARIOS}.")
    most, levels = min(_MOST_CANDIDATES, _MOST_CELLS / 2 / len(scenarios)), {}
    # Short ranges and lists take less than their share, and leave the rest to the others.
    finest = {name: len(_levels(study, name, given, _MOST_RUNGS)) for name, given in effort.items()}
    for place, name in enumerate(sorted(effort, key=finest.__getitem__)):
        levels[name] = _levels(
            study, name, effort[name], max(int(min(most ** (1 / (len(effort) - place)), _MOST_RUNGS)), 2)
        )
        most /= len(levels[name])
    efforts = crossed(**{name: levels[name] for name in effort})
    if study.check:
        efforts = efforts[
            [all(_is_allowed(study, one | row) for one in scenarios) for row in efforts.to_dict("records")]
        ]
    if efforts.empty:
        raise InputError("The study's check refuses every design in these ranges.")
    return scenarios, efforts.reset_index(drop=True)


def _is_allowed(study: Study, levels: Levels) -> bool:
    assert study.check
    with suppress(Exception):
        study.check(**arguments_for(study.check, levels, "factor"))
        return True
    return False


def _levels(study: Study, name: str, given: EffortLevels, rungs: int) -> list[Any]:
    """A range has up to so many levels, evenly spaced on the log scale where it can be."""
    parts = [unspelled(scalar(part.strip())) for part in given.split(":")] if isinstance(given, str) else []
    if len(parts) > 1:
        if len(parts) > 3 or not all(type(part) in (int, float) and math.isfinite(part) for part in parts):
            raise InputError(f"--effort {name} is a list, or a range as 10:200 or 10:200:2; not '{given}'.")
        low, high, *steps = parts
        if low > high or min(steps, default=1) <= 0:
            raise InputError(f"--effort {name}={given} runs backwards. Write the lower end first.")
        is_whole = factors_of(study.simulate)[name].annotation is not float and {type(part) for part in parts} == {int}
        step = steps[0] if steps else 1 if is_whole else 0
        listed = (np.geomspace(low, high, rungs) if low > 0 else np.linspace(low, high, rungs)).tolist()
        if step:
            last = int((high - low) / step + 1e-9)
            places = range(last + 1) if last < rungs else (min(round((level - low) / step), last) for level in listed)
            listed = [low + place * step for place in places]
        else:
            listed = [
                low,
                *(float(f"{level:.3g}") for level in listed[1:-1] if low < float(f"{level:.3g}") < high),
                high,
            ]
    else:
        listed = as_list(parse_value(name, given)) if isinstance(given, str) else np.ravel(np.array(given)).tolist()
    levels = checked_levels({name: listed}, study.simulate, "--effort")[name]
    if any(level is None or isinstance(level, list | dict) or level in (math.inf, -math.inf) for level in levels):
        raise InputError(f"The levels of the effort {name} must be finite numbers or text.")
    return levels


def _quantity(probe: Design, given: str | None) -> str:
    fitter = fitter_of(probe)
    with Apart(pickle_with_users_files(fitter)) as apart:
        (outline,) = outline_methods(fitter, probe, apart).values()
    # The values of a categorical result are not known beforehand.
    return given if given and ("=" in given or not outline) else _chosen(given, outline, "quantity")


def _aim(options: Mapping[str, Any], at_least: Any, at_most: Any, quantity: str, rules: Rules, own: OwnMeasures) -> Aim:
    measure = str(options.get("measure") or "").replace("-", "_")
    if at_least is None and at_most is None and measure in ("", *(kind.measure for kind in _AIMS)):
        aim = aim_of(_AIMS, options)
    else:
        require_known(measure, [*MEASURES, *own], "--measure")
        if given := [kind.measure for kind in _AIMS if options.get(kind.measure) is not None]:
            raise InputError(f"Give one target: --{given[0].replace('_', '-')}, or --at-least or --at-most.")
        aim = aim_at(measure, at_least, at_most, options.get("budget"), is_of_category="=" in quantity)
    return aim.at(rules.asked.level, rules.alpha)


def _alternatives_and_nulls(
    probe: Design, scenarios: list[Levels], efforts: Sequence[str], quantity: str, stated: Mapping[str, Any]
) -> tuple[list[Levels], list[Levels]]:
    """The scenarios in which there is an effect, and for each, the same with none."""
    simulator, study = Simulator(probe.study.simulate, probe.keys), probe.study
    null, (site, _, element) = float(Asked(nulls=study.nulls).null(quantity)), quantity.partition("[")

    def truth_in(scenario: Levels) -> float:
        with suppress(Exception):  # that level is impossible, or the simulator gives no such truth
            truth = simulator.replicates(probe.cells[0] | scenario, range(2)).truth[site]
            truth = truth[:, *map(int, element[:-1].split(","))] if element and truth.ndim > 1 else truth
            return float(truth.flat[np.abs(truth - null).argmax()])
        return math.nan

    def is_null(scenario: Levels) -> bool:
        return math.isclose(truth_in(scenario), null, rel_tol=1e-12, abs_tol=1e-15)

    def changed(scenario: Levels, change: Mapping[str, Any]) -> Levels:
        """A factor's name stands for its level, as in p1=p0."""
        meant = {
            name: [scenario.get(level, level) if isinstance(level, str) else level] for name, level in change.items()
        }
        return scenario | {name: one for name, (one,) in checked_levels(meant, study.simulate, "--under-null").items()}

    def works(change: Mapping[str, Any]) -> bool:
        with suppress(InputError):
            return all(is_null(changed(scenario, change)) for scenario in alternatives)
        return False

    alternatives = [scenario for scenario in scenarios if not is_null(scenario)]
    if not alternatives:
        raise InputError(f"The true {quantity} is its null, {null:g}, so there is no effect to detect. Set one.")
    if strangers := [name for name in stated if name in efforts]:
        raise InputError(f"{strangers[0]} is an effort, so --under-null cannot set it.")
    if not stated:
        numeric = [name for name, level in alternatives[0].items() if type(level) in (int, float)]
        numbers = [{name: level} for name in numeric for level in dict.fromkeys((null, 0, 1))]
        names = [{name: other} for name, other in permutations(numeric[::-1], 2)]
        tiers: list[list[Any]] = [[one for one in numbers if site in one], numbers, names]
        found = next(filter(None, ([one for one in tier if works(one)] for tier in tiers)), [])
        if len(found) != 1:
            raise InputError(
                f"A plan for power also checks the type I error. Say what makes the true {quantity} {null:g}, "
                f"with --under-null {' or '.join(map(describe, found[:3])) or 'FACTOR=LEVEL'}."
            )
        stated = found[0]
    nulls = [changed(scenario, stated) for scenario in alternatives]
    for scenario in nulls:
        if not (is_null(scenario) or math.isnan(truth := truth_in(scenario))):
            raise InputError(f"At {describe(scenario)} the true {quantity} is {truth:g}, not its null of {null:g}.")
    return alternatives, nulls


def _choices(efforts: pd.DataFrame, scenarios: Sequence[Levels], cost: str | None) -> Choices:
    if cost is None and len(efforts.columns) > 1:
        raise InputError(f'Say what a design costs, as in --cost "{" + ".join(f"10 * {name}" for name in efforts)}".')
    cost = str(efforts.columns[0] if cost is None else cost)
    fixed = [name for name in scenarios[0] if len({cell_key({name: one[name]}) for one in scenarios}) == 1]
    levels = {name: np.array(as_column([scenarios[0][name]])) for name in fixed}
    costs = costs_of(cost, levels | {name: np.array(efforts[name].tolist()) for name in efforts}, len(efforts))
    options = {name: (f"--effort {name}", 1) for name in efforts if efforts[name].dtype.kind in "iuf"}

    def in_words(**levels: Any) -> str:
        return ", ".join(f"{name} = {as_typed(level)}" for name, level in levels.items())

    return Choices(efforts, costs, in_words, options, f"A design costs {cost}.")
