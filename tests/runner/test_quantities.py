"""What is stored and measured for methods whose output is not one number each time."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from study import InputError, Study


def simulate(rng):
    truth = np.tile([1.0, -1.0], 6)
    return {"y": truth + rng.normal(0, 0.1, 12)}, {"beta": truth}


def shrunk(y):
    return {"beta": y / 2}


def test_elements_are_measured_apart_unless_pooled(toy, fitted_here):
    table = study.table(fitted_here(Study(simulate, {"shrunk": shrunk}), replicates=20))
    assert table["quantity"].tolist() == [f"beta[{index}]" for index in range(12)]
    assert table["bias"].to_numpy() == pytest.approx(np.tile([-0.5, 0.5], 6), abs=0.05)
    pooled = study.table(fitted_here(Study(simulate, {"shrunk": shrunk}, pooled=True), replicates=20, out="pooled"))
    assert pooled[["quantity", "n", "n_replicates"]].to_numpy().tolist() == [["beta", 240, 20]]


def test_a_quantity_that_a_fit_lacks_counts_as_failed(toy, fitted_here):
    def fickle(y):
        if y[0] > 1:
            raise ArithmeticError
        return {"first": y[0]} | ({"beta": y} if y[1] > -1 else {})

    methods = {"all": lambda y: {"beta": y}, "fickle": fickle}
    store = fitted_here(Study(simulate, methods, pooled=True), replicates=80)
    y = store.estimates().query("method == 'all'")["estimate"].to_numpy().reshape(80, 12)
    rates = study.table(store, where={"method": "fickle"}).set_index("quantity")["convergence_rate"]
    assert rates["first"] == pytest.approx(np.mean(y[:, 0] <= 1))
    assert rates["beta"] == pytest.approx(np.mean((y[:, 0] <= 1) & (y[:, 1] > -1)))
    pd.testing.assert_frame_equal(study.export(study.load(store)), store.estimates())


def test_a_method_that_uses_the_global_generator_is_reproducible(toy, fitted_here):
    noisy = Study(simulate, {"noisy": lambda y: {"draw": stats.norm.rvs()}})
    np.random.seed(0)
    first, second = (fitted_here(noisy, replicates=9, out=out).estimates()["estimate"] for out in "ab")
    assert first.tolist() == second.tolist()
    assert first.nunique() == 9
    assert np.random.random() == np.random.RandomState(0).random()


def test_the_global_generator_is_refused_in_any_branch_of_a_simulator(toy):
    def branching(key, errors="a"):
        return {"y": stats.laplace.rvs(size=2) if errors == "c" else np.zeros(2)}, {}

    with pytest.raises(InputError, match="different data for the same key, at errors=c"):
        study.run(Study(branching, {"shrunk": shrunk}), factors={"errors": list("abcdefg")})


def test_lists_reach_a_plain_method_as_they_are(toy, fitted_here):
    def groups(rng):
        return {"samples": [rng.normal(size=2), rng.normal(size=3)], "names": ["a"]}, {}

    methods = {"sizes": lambda samples, names: {"size": len(samples[1]) + len([*names, "b"])}}
    assert fitted_here(Study(groups, methods), replicates=2).estimates()["estimate"].tolist() == [5, 5]


def test_a_compiled_method_takes_series_and_ignores_text(toy, fitted_here):
    def with_pandas(rng):
        return {"y": pd.Series([1.0, 3.0]), "site": "north"}, {"beta": pd.Series([0.0, 1.0])}

    table = study.table(fitted_here(Study(with_pandas, {"shrunk": study.Compiled(shrunk)}), replicates=2))
    assert table["bias"].tolist() == [0.5, 0.5]


def test_an_empty_estimate_is_a_lacking_one(toy, fitted_here):
    methods = {"large": lambda y: {"large": y[:1][y[:1] > 1]}}
    (row,) = study.table(fitted_here(Study(simulate, methods), replicates=30)).itertuples()
    assert 0 < row.n == 30 - row.n_failed < 30


def test_a_method_with_no_stored_estimate_may_be_mended(toy, no_workers):
    def stored(method):
        study.run(Study(simulate, {"m": method}), replicates=4, figures=[], out="s", cluster={"workers": 1})

    with pytest.raises(study.StudyError, match="Most fits of method m went wrong: of 4, 4 failed"):
        stored(lambda y: {"first": np.nan})
    stored(lambda y: {"first": 1})
    assert study.export("s")["estimate"].tolist() == [1] * 4
    with pytest.raises(InputError, match="method m: its code has changed"):
        stored(lambda y: {"first": 2})
