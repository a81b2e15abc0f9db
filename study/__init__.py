"""Simulation studies: simulate with known truth, fit with several methods, and measure bias and precision."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the command line starts without JAX, Dask or pandas.
_HOMES = {
    "Compiled": "methods",
    "Estimate": "definition",
    "InputError": "errors",
    "Mixed": "mixed.method",
    "Model": "methods",
    "R": "r.method",
    "Range": "io.arguments",
    "Store": "store.reading",
    "Study": "definition",
    "StudyError": "errors",
    "StudyWarning": "errors",
    "compare": "analysis.measures.summary",
    "compare_fits": "comparisons",
    "drop": "store.dropping",
    "export": "api",
    "fit_counts": "counts.fit.request",
    "fit_summaries": "counts.fit.published",
    "fit_tracks": "movement.fit.request",
    "list_designs": "api",
    "load": "api",
    "merge": "store.merging",
    "new": "design.scaffold",
    "plan": "plans",
    "plan_counts": "counts.plan.request",
    "plan_movement": "movement.plan.request",
    "plot": "analysis.figures.catalogue",
    "replay": "runner.replaying",
    "report": "analysis.report.study_page",
    "run": "api",
    "status": "api",
    "table": "analysis.measures.summary",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
