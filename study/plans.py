"""`plan`, for a design or for a finished fit of either kind."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .planning.planner import Plan


def preset_for(source: Any) -> str | None:
    """ "counts" or "movement" for a finished fit or its folder, and None for anything else."""
    if not isinstance(source, str | os.PathLike):
        return {"CountFit": "counts", "TrackFit": "movement"}.get(type(source).__name__)
    if not Path(source, "parameters.csv").is_file():
        return None
    return "movement" if Path(source, "states.csv").is_file() else "counts"


def plan(design: Any, /, *overrides: str, **options: Any) -> Plan:
    """Find the cheapest design that meets a target, or the best within a budget.

    A finished fit, or its folder, takes the options of `plan_counts` or `plan_movement`. Any study's design takes
    those of `study.planning.request.plan`.
    """
    match None if overrides else preset_for(design):
        case "counts":
            from .counts.plan.request import plan_counts

            return plan_counts(design, **options)
        case "movement":
            from .movement.plan.request import plan_movement

            return plan_movement(design, **options)
    from .planning import request

    return request.plan(design, *overrides, **options)
