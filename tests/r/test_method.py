import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import study
from study import InputError, R, Study
from study.cli import main
from study.r.values import serialised

needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
SCRIPT = """
source("helper.R")
fit <- function(data, level) {
  print("noise on stdout"); message("and on stderr")
  if (data$y[1] > 1.2) warning("a large value in süd")
  if (data$y[1] < -1.2) stop("too small")
  if (data$y[2] > 1.5) tools::pskill(Sys.getpid(), tools::SIGKILL)
  test <- t.test(data$y, conf.level = level)
  list(mu = list(estimate = WEIGHT * mean(data$y), lower = test$conf.int[1], upper = test$conf.int[2],
                 p_value = test$p.value),
       draw = rnorm(1), side = if (data$y[1] > 0) "high" else "low", grid = matrix(data$y[1:4], 2), none = NULL)
}
slip <- function(data) list(mu = list(estimate = 1, se = 2))
"""
STUDY = """
from study import R, Study
def simulate(rng):
    return {"y": rng.normal(size=6)}, {"mu": 0.0}
STUDY = Study(simulate, {"r": R("methods.R", "fit"), "slip": R("methods.R", "slip"), "y": lambda y: {"y": y}})
"""


@needs_r
def test_values_reach_r_as_r_would_write_them(tmp_path):
    frame = pd.DataFrame({"x": [1.5, np.nan], "g": pd.Categorical(["b", None], ["b", "a"]), "s": ["süd", None]})
    values = {
        "number": np.float32(0.5),
        "whole": np.array([1, 2]),
        "large": np.array([2**40]),
        "flags": [True, False],
        "matrix": np.arange(6.0).reshape(2, 3),
        "masked": np.ma.array([1.0, 2.0], mask=[False, True]),
        "frame": frame.assign(day=pd.to_datetime(["1970-01-02", "1970-01-03"])),
        "nested": {"ragged": [np.ones(1), np.ones(2)], "text": "a"},
    }
    (tmp_path / "data.rds").write_bytes(serialised(values))
    expected = """list(number = 0.5, whole = 1:2, large = 2^40, flags = c(TRUE, FALSE),
      matrix = matrix(0:5 + 0, 2, byrow = TRUE), masked = c(1, NaN),
      frame = data.frame(x = c(1.5, NaN), g = factor(c("b", NA), c("b", "a")), s = c("s\\u00fcd", NA),
      day = .POSIXct(86400 * 1:2, "UTC")), nested = list(ragged = list(1, c(1, 1)), text = "a"))"""
    (tmp_path / "check.R").write_text(f'stopifnot(identical(readRDS("data.rds"), {expected}))')
    subprocess.run(["Rscript", "check.R"], cwd=tmp_path, check=True)


@needs_r
def test_errors_warnings_and_crashes_cost_only_their_replicates(toy, fitted_here, capsys):
    from scipy import stats

    for name, text in {"methods.R": SCRIPT, "helper.R": "WEIGHT <- 1", "in_r.py": STUDY}.items():
        Path(name).write_text(text, encoding="utf-8")
    settings = ["study=in_r.py", "~factors", "methods=[r,y]", "level=0.9", "replicates=30"]
    study.run(toy, *settings, "cluster.workers=2")
    rows = study.export("toy.zarr")
    pd.testing.assert_frame_equal(rows, fitted_here(toy, *settings).estimates(), check_exact=True)

    y = rows.query("method == 'y'")["estimate"].to_numpy().reshape(30, 6)
    raises, crashes = y[:, 0] < -1.2, (y[:, 0] >= -1.2) & (y[:, 1] > 1.5)
    worked = ~raises & ~crashes
    counts = study.Store.open("toy.zarr").failures().set_index("message")["fits"].to_dict()
    assert counts.pop("warning: RWarning: a large value in süd") == (worked & (y[:, 0] > 1.2)).sum()
    assert [(said[:17], fits) for said, fits in counts.items()] == [
        ("RError: R crashed", crashes.sum()),
        ("RError: too small", raises.sum()),
    ]
    own = {name: part[worked] for name, part in rows.query("method == 'r'").groupby("quantity", observed=True)}
    test = stats.ttest_1samp(y[worked], 0, axis=1)
    np.testing.assert_allclose(
        own["mu"][["lower", "upper", "p_value"]].T, [*test.confidence_interval(0.9), test.pvalue]
    )
    assert own["side=high"]["estimate"].tolist() == (y[worked, 0] > 0).tolist()
    assert own["grid[1,0]"]["estimate"].tolist() == y[worked, 1].tolist()
    assert own["draw"]["estimate"].is_unique

    assert main(["replay", "toy.zarr", "replicate=3", "method=y", "--out", "one"]) == 0
    said = subprocess.check_output(["Rscript", "-e", 'cat(sprintf("%a", readRDS("one/data.rds")$y))'], text=True)
    assert list(map(float.fromhex, said.split())) == y[3].tolist()

    Path("helper.R").write_text("WEIGHT <- 2")
    with pytest.raises(InputError, match="method r: its code has changed"):
        fitted_here(toy, *settings)
    with pytest.raises(InputError, match="'se'.*Did you mean 'sd'"):  # noqa: RUF043
        fitted_here(toy, *settings, "methods=[slip]", out="slip.zarr")


def test_r_is_needed_only_by_a_run_that_uses_it(toy, fitted_here, monkeypatch):
    monkeypatch.setenv("PATH", "")
    both = Study(lambda rng: ({}, {}), {"r": R("absent.R", "fit"), "python": lambda: {"one": 1}})
    assert len(fitted_here(both, methods=["python"], replicates=2).estimates()) == 2
    with pytest.raises(InputError, match="Rscript is not on the PATH"):
        fitted_here(both)
