import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from study import Compiled, Estimate, InputError, Study
from study.design.resolving import prepare
from study.design.seeds import Keys
from study.engines.computing import computing
from study.runner.batches import Batch, Span
from study.runner.fitting import Fitter


def estimates(fitter, method, spans, **options):
    losses = options.pop("losses", 0)
    with computing():
        results = fitter.run(Batch(method, tuple(spans), losses), **options).results
    return np.concatenate([part.summaries["r2"] for part in results], axis=-1)


@pytest.mark.parametrize("method", ["lm", "glmm_ml", "glmm"])
def test_results_do_not_depend_on_how_the_work_is_cut(method):
    design = prepare("counts", ["factors.mean_events=[1,5]", "factors.expected_cv=0.3"], {})
    fitter = Fitter(design.study, design.methods, design.keys)
    whole = estimates(fitter, method, [Span(0, design.cells[0], range(70))])
    for cut in (range(3, 5), range(30, 69)):
        spans = [Span(0, design.cells[0], cut)]
        np.testing.assert_array_equal(estimates(fitter, method, spans), whole[:, cut])
    np.testing.assert_array_equal(
        estimates(fitter, method, [Span(0, design.cells[0], range(9, 20))], losses=3), whole[:, 9:20]
    )


def test_a_model_fits_no_replicate_that_was_not_asked_for(monkeypatch):
    design, sizes, fit = prepare("counts", [], {}), [], study.Model.fit
    monkeypatch.setattr(study.Model, "fit", lambda self, keys, data: sizes.append(len(keys)) or fit(self, keys, data))
    estimates(Fitter(design.study, design.methods, design.keys), "glmm_ml", [Span(0, design.cells[0], range(3, 7))])
    assert sizes == [4]


def test_a_gpus_wide_groups_mix_cells_and_agree_with_the_cpus():
    design = prepare("counts", ["factors.mean_events=[2,20]", "factors.expected_cv=0.3"], {})
    fitter = Fitter(design.study, design.methods, design.keys)
    spans = [Span(cell, levels, range(5, 100)) for cell, levels in enumerate(design.cells)]
    assert fitter.width("lm", design.cells[0], on_gpu=True) >= 1024
    np.testing.assert_allclose(estimates(fitter, "lm", spans, on_gpu=True), estimates(fitter, "lm", spans), rtol=1e-10)


def test_keys_differ_by_seed_level_replicate_and_method():
    streams = [
        Keys(seed).words({"a": level}, range(1000), method)
        for seed in (1, 2)
        for level in (1, 1.5)
        for method in (None, "m")
    ]
    assert len(np.unique(np.concatenate(streams), axis=0)) == 8000
    assert stats.kstest(np.concatenate(streams).ravel() / 2**32, "uniform").pvalue > 0.01
    np.testing.assert_array_equal(
        Keys(1).words({"a": 1.0, "b": 2}, range(3)), Keys(1).words({"b": 2.0, "a": 1}, range(3))
    )


def test_all_methods_see_the_same_data_even_if_one_changes_it(toy, fitted_here):
    def simulate(key, size=3):
        return {"y": jax.random.normal(key, (size,))}, {}

    def vandal(y):
        first = y[0]
        y[:] = 0
        return {"first": first}

    methods = {"a": vandal, "b": Compiled(lambda y: {"first": y[0]}), "c": lambda y: {"first": y[0]}}
    rows = fitted_here(Study(simulate, methods), replicates=5).estimates()
    assert rows.groupby("replicate")["estimate"].nunique().tolist() == [1] * 5
    assert rows["estimate"].nunique() == 5


def test_plain_python_may_pass_data_frames_of_any_length(toy, fitted_here):
    def simulate(rng, rate=5.0):
        return {"table": pd.DataFrame({"y": np.ones(1 + rng.poisson(rate))})}, {"rows": rate + 1}

    def count(table):
        return {"rows": Estimate(table["y"].sum(), converged=len(table) > 3)}

    rows = fitted_here(Study(simulate, {"count": count}), replicates=300).estimates()
    assert rows["estimate"].mean() == pytest.approx(6, abs=3 * np.sqrt(5 / 300))
    assert ((rows["status"] == "unconverged") == (rows["estimate"] <= 3)).all()


def test_a_jax_simulator_may_branch_on_a_level(toy, fitted_here):
    def simulate(key, effect=1.0):
        return {"y": jax.random.uniform(key) + (10 if effect > 0 else 0)}, {}

    methods = {"same": Compiled(lambda y: {"y": y})}
    rows = fitted_here(Study(simulate, methods), factors={"effect": [-1, 1]}, replicates=3).estimates()
    assert (rows["estimate"] > 10).tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("y.std(ddof=1)", "y.sdt()", r"Method mean fails.*sdt.*toy\.py, line \d+: error = "),
        ("rng.choice(y, y.size)", "rng.choice(z)", r"Method bootstrap fails.*NameError.*line \d+"),
        ("def mean(y)", "def mean(yy)", "Unknown data entry 'yy'. Did you mean 'y'"),
        ("(size,))}", "(sise,))}", r"The simulator fails.*sise.*toy\.py, line \d+"),
        ("def slow(y):", "def slow(y)", r"SyntaxError.*toy\.py, line \d+: def slow"),
        ("import signal", "import singal", r"No module named 'singal'.*line \d+"),
        ('return {"centre": rng.choice(y, y.size).mean()}', "return 1.0", "A method returns a dict"),
        (', {"centre": centre, "each": centre}', "", r"returns \(data, truth\)"),
        ("jax.random.normal(key, (size,))", "np.random.normal(size=size)", "different data for the same key"),
        ("rng.choice(y, y.size).mean()", "(y.mean(), y.std())", "centre is a tuple"),
        ("rng.choice(y, y.size).mean()", "Estimate(0, 1, (-2, 2))", "both limits or neither"),
        ("rng.choice(y, y.size).mean()", "Estimate(0, 1, 2, -2)", "lower above upper"),
        ("size=8", "size", "factor 'size' has no level"),
        ("STUDY = Study(", "STUDY = (lambda *parts, **options: None)(", "defines no study"),
    ],
)
def test_a_mistake_is_reported_at_the_users_line_before_anything_starts(toy, no_workers, old, new, message):
    code = toy.with_suffix(".py")
    assert old in code.read_text()
    code.write_text(code.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        study.run(toy)
    assert not toy.with_suffix(".zarr").exists()


def test_a_dry_run_counts_what_is_missing_and_writes_nothing(toy, fitted_here):
    fitted_here(toy, "methods=[slow]", "replicates=2", out="toy.zarr")
    before = sorted(toy.parent.rglob("*"))
    costs = study.run(toy, methods=["slow", "mean"], replicates=1000, dry_run=True).set_index("method")
    assert costs["fits"].to_dict() == {"mean": 2000, "slow": 1996}
    assert (costs[["core_hours", "megabytes"]] > 0).all(axis=None)
    assert sorted(toy.parent.rglob("*")) == before
