import tracemalloc

import numpy as np
import pandas as pd
import pytest

import study
from study.analysis.measures import blocks
from study.analysis.measures.paired import COMPARISONS
from study.analysis.measures.performance import MEASURES, performance

# rsimsum's value and Monte Carlo SE for CC, MI_LOGT and MI_T.
RSIMSUM = {
    "bias": [(0.0168, 0.0048), (0.0009, 0.0042), (-0.0012, 0.0043)],
    "relative_bias": [(0.0335, 0.0096), (0.0018, 0.0083), (-0.0024, 0.0085)],
    "empirical_se": [(0.1511, 0.0034), (0.1320, 0.0030), (0.1344, 0.0030)],
    "mse": [(0.0231, 0.0011), (0.0174, 0.0009), (0.0181, 0.0009)],
    "model_se": [(0.1471, 0.0005), (0.1349, 0.0006), (0.1338, 0.0006)],
    "model_se_error": [(-2.6594, 2.2055), (2.2233, 2.3323), (-0.4412, 2.2695)],
    "coverage": [(0.9430, 0.0073), (0.9490, 0.0070), (0.9430, 0.0073)],
    "bias_eliminated_coverage": [(0.9400, 0.0075), (0.9490, 0.0070), (0.9430, 0.0073)],
    "power": [(0.9460, 0.0071), (0.9690, 0.0055), (0.9630, 0.0060)],
}


def rounded(table, measure):
    return [
        (round(value, 4), round(mcse, 4)) for value, mcse in table[[measure, f"{measure}_mcse"]].to_numpy().tolist()
    ]


def test_rsimsum_is_matched_to_its_last_digit(shared):
    misim = shared / "data" / "misim.csv"
    table = study.table(misim, estimate="b", truth=0.5).sort_values("method")
    assert {measure: rounded(table, measure) for measure in RSIMSUM} == RSIMSUM
    gains = study.compare(misim, "CC", estimate="b", truth=0.5).sort_values("method")
    assert rounded(gains, "precision_gain") == [(31.0463, 3.9375), (26.3682, 3.8424)]


def repeated_studies(noise, studies, replicates, units, seed=0):
    """Two correlated methods. The units of a replicate share most of their error, their SD and their status."""
    random = np.random.default_rng(seed)
    shape = studies, replicates, units
    shared_error = noise(random, (studies, replicates, 1))
    parts = []
    for method, (bias, scale) in {"a": (0.3, 1.0), "b": (0.0, 0.7)}.items():
        error = bias + scale * shared_error + 0.4 * random.normal(size=shape)
        sd = np.broadcast_to(0.8 * scale * np.exp(0.2 * random.normal(size=(studies, replicates, 1))), shape)
        converged = np.broadcast_to(random.random((studies, replicates, 1)) > 0.2, shape)
        labels = dict(zip(("study", "replicate", "unit"), np.indices(shape).reshape(3, -1), strict=True))
        values = {"estimate": 2 + error.ravel(), "sd": sd.ravel(), "converged": converged.ravel()}
        parts.append(pd.DataFrame({**labels, **values, "method": method, "truth": 2.0}))
    return pd.concat(parts, ignore_index=True)


NOISES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "skewed": lambda random, shape: random.gamma(2, size=shape) / np.sqrt(2) - np.sqrt(2),
    "flat": lambda random, shape: random.uniform(-2, 2, shape),
}


@pytest.mark.parametrize(("noise", "units"), [("normal", 1), ("skewed", 1), ("flat", 1), ("normal", 4)])
def test_monte_carlo_errors_match_the_spread_over_repeated_studies(noise, units):
    estimates = repeated_studies(NOISES[noise], studies=300, replicates=600 if units == 1 else 200, units=units)
    table, paired = study.table(estimates).query("method == 'a'"), study.compare(estimates)
    at_null = study.table(estimates.query("method == 'a'"), nulls=2).filter(like="type_i_error").set_axis(table.index)
    table = table.assign(**at_null)
    ratios = {
        name: np.sqrt((rows[f"{name}_mcse"] ** 2).mean()) / rows[name].std()
        for rows, names in ((table, MEASURES), (paired, COMPARISONS))
        for name in names
    }
    # The spread of 300 studies is itself known to 4%.
    assert {name: ratio for name, ratio in ratios.items() if not 0.85 < ratio < 1.15} == {}


def test_measures_equal_their_definitions():
    rows = repeated_studies(NOISES["skewed"], 1, 101, 1).query("method == 'a'")
    rows = rows.assign(truth=rows["truth"] + rows["replicate"], estimate=rows["estimate"] + rows["replicate"])
    error = rows["estimate"] - rows["truth"]
    expected = {
        "mean": rows["estimate"].mean(),
        "empirical_se": error.std(),
        "precision": 1 / error.std(),
        "rmse": np.sqrt((error**2).mean()),
        "median_bias": error.median(),
        "relative_bias": (error / rows["truth"]).mean(),
        "interval_width": 2 * 1.959964 * rows["sd"].mean(),
        "convergence_rate": rows["converged"].mean(),
    }
    assert study.table(rows).iloc[0][list(expected)].to_dict() == pytest.approx(expected)


def test_unconverged_fits_count_unless_excluded_and_failed_ones_never():
    rows = pd.DataFrame(
        {"estimate": [1, 3, 8, 100, np.nan, np.inf], "status": ["ok", "ok", "unconverged", "failed", "ok", "ok"]}
    )
    columns = ["n", "n_unconverged", "n_failed", "mean", "convergence_rate"]
    assert study.table(rows)[columns].iloc[0].tolist() == pytest.approx([3, 1, 3, 4, 1 / 3])
    assert study.table(rows, include_unconverged=False)[columns].iloc[0].tolist() == pytest.approx([2, 1, 3, 2, 1 / 3])


def test_a_method_that_always_fails_keeps_its_row():
    rows = pd.DataFrame({"method": list("aabb"), "replicate": [1, 2, 1, 2], "estimate": [1, 2, np.nan, np.nan]})
    assert study.table(rows, truth=0)[["n", "n_failed"]].to_numpy().tolist() == [[2, 0], [0, 2]]
    assert study.compare(rows, truth=0)[["n_pairs", "n_failed"]].to_numpy().tolist() == [[0, 2]]


def test_the_tracks_of_one_replicate_give_no_monte_carlo_error():
    row = study.table(repeated_studies(NOISES["normal"], 1, 1, 50)).iloc[0]
    assert (row["n"], row["n_replicates"]) == (50, 1)
    assert row[list(MEASURES)].drop("type_i_error").notna().all()
    assert row[[f"{name}_mcse" for name in MEASURES]].isna().all()


def test_a_large_offset_costs_no_digits():
    rows = repeated_studies(NOISES["normal"], 1, 500, 2)
    moved = rows.assign(estimate=rows["estimate"] + 1e9, truth=rows["truth"] + 1e9)
    columns = ["mean_mcse", "bias", "bias_mcse", "empirical_se", "empirical_se_mcse", "median_bias"]
    np.testing.assert_allclose(study.table(moved)[columns], study.table(rows)[columns], rtol=1e-4)


def test_pairs_are_the_replicates_that_both_methods_fitted():
    rows = repeated_studies(NOISES["normal"], 1, 60, 1)
    rows.loc[[3, 4, 70], "estimate"] = np.nan
    wide = rows.pivot(index="replicate", columns="method", values="estimate").dropna()
    row = study.compare(rows.sample(frac=1, random_state=0), "b").iloc[0]
    assert (row["method"], row["reference"], row["n_pairs"], row["reference_n_failed"]) == ("a", "b", 57, 1)
    assert row["bias_difference"] == pytest.approx((wide["a"] - wide["b"]).mean())
    assert row["bias_difference_mcse"] == pytest.approx((wide["a"] - wide["b"]).sem())
    assert row["precision_gain"] == pytest.approx(100 * (wide["b"].var() / wide["a"].var() - 1))


@pytest.mark.parametrize("awkward", ["random", "sorted", "tied"])
def test_streaming_in_blocks_changes_nothing(monkeypatch, awkward):
    rows = repeated_studies(NOISES["skewed"], 3, 700, 2)
    if awkward == "sorted":
        rows["estimate"] += rows["replicate"] / 50
    if awkward == "tied":
        rows["estimate"] = rows["estimate"].round()
    whole = study.table(rows), study.compare(rows)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 400)
    monkeypatch.setattr("study.analysis.measures.tidy.BLOCK_ROWS", 90)
    streamed = study.table(rows), study.compare(rows)
    for before, after in zip(whole, streamed, strict=True):
        exact = before.columns.drop("median_bias_mcse", errors="ignore")
        pd.testing.assert_frame_equal(before[exact], after[exact], rtol=1e-9)
    np.testing.assert_allclose(streamed[0]["median_bias_mcse"], whole[0]["median_bias_mcse"], rtol=0.25)
    medians = (rows["estimate"] - 2).groupby([rows["study"], rows["method"]]).median()
    np.testing.assert_allclose(streamed[0]["median_bias"], medians)


def test_memory_does_not_grow_with_the_replicates(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 10_000)
    labels = {name: pd.Categorical([value] * 10_000) for name, value in (("method", "a"), ("quantity", "q"))}

    def peak(n_frames):
        def frames():
            for index in range(n_frames):
                estimate = np.random.default_rng(index).normal(size=10_000)
                numbers = {"estimate": estimate, "truth": 0.0, "sd": 1.0, "lower": estimate - 2, "upper": estimate + 2}
                status = pd.Categorical.from_codes(np.zeros(10_000, int), ["ok"])
                yield pd.DataFrame({"replicate": np.arange(10_000) + index * 10_000, **labels, **numbers}).assign(
                    status=status, p_value=np.nan
                )

        tracemalloc.start()
        assert performance(frames)["n"].tolist() == [n_frames * 10_000]
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(40) < 1.5 * peak(5)


def test_a_store_gives_what_its_export_gives(make_store):
    store = make_store({"n": [10, 20], "shape": ["flat", "round"], "fixed": [0.5]}, unconverged=3)
    table = study.table(store.path)
    assert list(table.columns[:6]) == ["factor_n", "shape", "fixed", "method", "quantity", "n"]
    pd.testing.assert_frame_equal(table, study.table(store.estimates()))
    pd.testing.assert_frame_equal(table, study.table(study.load(store)))
    assert study.table(study.load(store).isel(replicate=slice(10)))["n"].tolist() == [10] * 8
    first = performance(store.frames(store.cells.index[0]))
    pd.testing.assert_frame_equal(first, table.iloc[:2, 3:])
    assert performance([]).empty
