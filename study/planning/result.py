"""A finished plan: its recommendation in words, and its table of every candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from ..definition import INTERVAL
from ..io.levels import as_column, describe
from ..io.wording import amount, money, percent
from ..store.layout import column_name
from .aims import IntervalWidth
from .chance import LIKELY, Outlook
from .problem import Problem
from .search import DesignSearch, is_sound

_NEAR_IN_COST, _NEAR_IN_MEASURE = 1.15, 0.05
_FEWEST_ALTERNATIVES, _MOST_ALTERNATIVES = 3, 8
_TOO_UNSURE = 2.0  # a ratio of standard errors, and so a fourfold one of sample sizes
_LEAST_COVERAGE = 0.9
_TROUBLES = {
    "n_failed": "failed, and are left out of the measures",
    "n_unconverged": "did not converge, and are included",
    "n_without_interval": "gave no interval, and count as ruling nothing out",
}


@dataclass(frozen=True, repr=False)
class PlanFindings:
    """What a search found, which is all that its report needs. docs/planning.md describes the table."""

    problem: Problem
    search: DesignSearch
    simulated: pd.DataFrame
    """By candidate, from all of its replicates."""
    confirmed: dict[str, float]
    """The recommended design's measures, from fresh replicates alone."""
    outlook: Outlook | None
    """None without a pilot."""
    in_each_scenario: Sequence[dict[str, float]] = ()
    """The same, of which `confirmed` is the worst."""
    all_fits: int = 0

    @property
    def design(self) -> pd.Series:
        """The recommended row of `table`."""
        return self.table.loc[self.search.choice.candidate]

    @property
    def succeeded(self) -> bool:
        """Whether fresh replicates showed the design to meet the target, if there is one, with few failed fits."""
        return self.search.passes(self.search.choice.reading)

    @property
    def verdict(self) -> Literal["met", "best", "impossible", "unconfirmed", "failing"]:
        """ "best" is for a budget alone. The last two leave the question open."""
        aim, search, reading = self.problem.aim, self.search, self.search.choice.reading
        if not is_sound(reading):
            return "failing"
        if self.succeeded:
            return "best" if aim.target is None else "met"
        value = abs(reading.value) if aim.is_signed else reading.value
        is_close = aim.target is not None and abs(value - aim.target) < 2 * reading.mcse
        return (
            "unconfirmed" if is_close or search.good_enough(search.cautious())[search.eligible].any() else "impossible"
        )

    @property
    def fits(self) -> int:
        return self.all_fits or int(self.search.reached.sum())

    @property
    def scenarios(self) -> pd.DataFrame:
        """The recommended design's measures in each scenario, beside the levels that tell them apart."""
        levels = pd.DataFrame(
            {name: as_column([one[name] for one in self.problem.scenarios]) for name in self.problem.scenarios[0]}
        )
        varied = levels.loc[:, levels.nunique() > 1].rename(columns=column_name)
        return pd.concat(
            [varied, pd.DataFrame(self.in_each_scenario).dropna(axis="columns", how="all")], axis="columns"
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each candidate, cheapest first."""
        aim, search, chosen = self.problem.aim, self.search, self.search.choice.candidate
        table = self.problem.choices.efforts.assign(cost=search.costs)
        smooth = search.surfaces.mean(0)
        ends = np.sort(aim.from_scale(np.quantile(search.surfaces, INTERVAL, axis=0)), axis=0)
        table = table.assign(predicted=aim.from_scale(smooth), predicted_lower=ends[0], predicted_upper=ends[1])
        simulated = self.simulated.reindex(columns=list(self.confirmed))
        simulated.loc[chosen] = pd.Series(self.confirmed)
        counts = [name for name in simulated if name.startswith("n_")]
        table = table.join(simulated).fillna(dict.fromkeys(counts, 0)).astype(dict.fromkeys(counts, int))
        table = table.iloc[np.lexsort((aim.badness(smooth), search.costs))]
        # Far from any replicate the surface is a guess, which must not draw the frontier.
        badness = pd.Series(aim.badness(smooth) + search.surfaces.std(0))[table.index]
        if aim.target is not None:
            table["meets_target"] = np.where(table.index == chosen, self.succeeded, aim.is_met(table["predicted"]))
        return table.assign(
            frontier=badness < badness.cummin().shift(fill_value=np.inf),
            alternative=table.index.isin(self._alternatives()),
            recommended=table.index == chosen,
        )

    @property
    def recommendation(self) -> str:
        aim, choice = self.problem.aim, self.search.choice
        value = f"{aim.article}{aim.label} of {aim.shown(choice.reading.value)}"
        design = f"{self._costed(choice.candidate)}, which gives {value} for {self.problem.subject}"
        target = f"target of {100 * (aim.target or 0):g}%" if aim.is_share else f"target of {aim.target or 0:g}"
        limits = "the ranges" if self.search.affordable.all() else "the budget and the ranges"
        return {
            "met": f"Use {design} and meets the {target}.",
            "best": f"The best use of a budget of {money(aim.budget or 0)} is {design}.",
            "impossible": f"The {target} cannot be met within {limits}; the best that can be had is {design}.",
            "unconfirmed": f"No design was confirmed to meet the {target}, which more --thoroughness or wider "
            f"ranges may change; the nearest is {design}.",
            "failing": f"No design can be recommended, since too many fits fail; the last one tried was {design}.",
        }[self.verdict]

    @property
    def evidence(self) -> list[str]:
        """How sure the recommendation is."""
        aim, reading, prospects = self.problem.aim, self.search.choice.reading, self.outlook
        said = [
            f"That figure is from {reading.fits:,} fresh replicates (Monte Carlo SE {aim.shown(reading.mcse, 2)}). "
            f"In all, {self.fits:,} fits went to {len(self.simulated):,} of {len(self.table):,} designs."
        ]
        kinds = [
            kind
            for kind in self.problem.quantities
            if kind is not type(aim) and np.isfinite(self.confirmed.get(kind.measure, np.nan))
        ]
        others = [f"{kind.label} {kind.shown(self.confirmed[kind.measure], 2)}" for kind in kinds]
        if np.isfinite(self.confirmed.get("coverage", np.nan)) and aim.measure != "coverage":
            others.append(f"coverage {amount(self.confirmed['coverage'], 2, is_share=True)}")
        if "type_i_error" in self.confirmed:
            rate, error = (
                amount(self.confirmed[name], 2, is_share=True) for name in ("type_i_error", "type_i_error_mcse")
            )
            said.append(
                f"Its type I error is {rate} (Monte Carlo SE {error}), against an alpha of {100 * aim.alpha:g}%."
            )
        if len(self.in_each_scenario) > 1:
            table = self.scenarios
            worst = table.iloc[[int(np.argmax(aim.badness(aim.to_scale(table[aim.measure]))))]]
            levels = worst.drop(columns=list(self.confirmed), errors="ignore").to_dict("records")[0]
            said.append(f"These are for the worst of {len(table)} scenarios, which is {describe(levels)}.")
        if others:
            said.append(f"The design's other measures: {', '.join(others)}.")
        if prospects:
            said.append(
                f"These average over the pilot's posterior, in 80% of which the {aim.label} lies between "
                f"{aim.shown(prospects.lower, 2)} and {aim.shown(prospects.upper, 2)}."
            )
        if prospects and aim.target is not None:
            said.append(
                f"The chance that this design meets the target is {percent(prospects.chance)} (Monte Carlo range "
                f"{percent(prospects.chance_lower)} to {percent(prospects.chance_upper)}).{self._safer(prospects)}"
            )
        return said

    @property
    def warnings(self) -> list[str]:
        """What a reader of the recommendation must know."""
        caveats = self.problem.caveats[self.search.choice.candidate] if self.problem.caveats else ()
        found = [*caveats, *self.problem.pilot.notes]
        if doubts := ", and ".join(self.doubts):
            advice = "Extend it, or state the values that you want to plan for."
            found.insert(0, f"The pilot is too small to plan from: {doubts}. {advice}")
        if "uncorrected_power" in self.confirmed:
            raw = amount(self.confirmed["uncorrected_power"], 3, is_share=True)
            found.append(
                "This test seems to reject true nulls too often, so each design's power is what it would be at a true "
                f"alpha. Uncorrected, this design's is {raw}."
            )
        covered = self.confirmed.get("coverage", 1) + 2 * self.confirmed.get("coverage_mcse", 0)
        if isinstance(self.problem.aim, IntervalWidth) and covered < _LEAST_COVERAGE:
            found.append(
                f"The intervals are too narrow to trust: only {self.confirmed['coverage']:.0%} hold the truth."
            )
        for name, trouble in _TROUBLES.items():
            if name in self.simulated and self.simulated[name].any():
                found.append(
                    f"{self.confirmed[name]:,} of the {self.confirmed['n_fits']:,} fresh fits "
                    f"({self.simulated[name].sum():,} of all {self.fits:,}) {trouble}."
                )
        return found + self._edges()

    @property
    def doubts(self) -> list[str]:
        """Why the pilot is too small to plan from; empty if it is not."""
        aim, pilot, prospects = self.problem.aim, self.problem.pilot, self.outlook
        found = [f"{name} could be anywhere from {pilot.span(name)}" for name in pilot.vague]
        spread = abs(aim.to_scale(prospects.upper) - aim.to_scale(prospects.lower)) if prospects else 0
        if not aim.is_signed and spread > np.log(_TOO_UNSURE):
            found.append("the effort needed differs over fourfold among the values that it allows")
        return found

    def __repr__(self) -> str:
        return "\n".join([self.recommendation, *self.evidence, *(f"Note: {text}" for text in self.warnings)])

    def _costed(self, candidate: int) -> str:
        return f"{self.problem.choices.describe(candidate)}, at a cost of {money(self.search.costs[candidate])}"

    def _safer(self, prospects: Outlook) -> str:
        aim, search = self.problem.aim, self.search
        if prospects.chance >= LIKELY or not self.succeeded:
            return ""
        extra = aim.to_scale(prospects.likely) - aim.badness(aim.to_scale(search.choice.reading.value))
        badness = search.cautious() + max(extra, 0)
        if not search.good_enough(badness)[safer := search.best(badness)]:
            return f" No design on offer raises that to {LIKELY:.0%}."
        if search.costs[safer] <= search.costs[search.choice.candidate]:
            return ""
        return f" For about {LIKELY:.0%}, the smoothed results point to {self._costed(safer)}."

    def _alternatives(self) -> pd.Index:
        """Designs about as good, or else the next few. No two differ only in their sample size."""
        search, chosen = self.search, self.search.choice.candidate
        badness, fit = search.cautious(), search.affordable & ~search.shunned
        if self.verdict == "met":
            fit &= search.good_enough(badness)
            fit[[each.candidate for each in search.confirmations if not search.passes(each.reading)]] = False
            merit, limit = search.costs, _NEAR_IN_COST * search.costs[chosen]
        else:
            merit, limit = badness, badness[chosen] + _NEAR_IN_MEASURE
        order = np.argsort(merit, kind="stable")
        kinds = self.problem.choices.efforts.iloc[[chosen, *order[fit[order]]], 1:].assign(**{" ": 0})
        distinct = kinds.drop_duplicates().index[1:]
        return distinct[: np.clip((merit[distinct] <= limit).sum(), _FEWEST_ALTERNATIVES, _MOST_ALTERNATIVES)]

    def _edges(self) -> list[str]:
        choices, ends = self.problem.choices, []
        for name, (option, least) in choices.options.items():
            levels, level = choices.efforts[name], self.design[name]
            if levels.nunique() > 1 and (level == levels.max() or least < level == levels.min()):
                ends.append(f"the {'top' if level == levels.max() else 'bottom'} of {option}")
        return [f"The design is at {' and '.join(ends)}: a wider range may hold a better one."] if ends else []
