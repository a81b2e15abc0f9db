from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from study.cli import main
from study.movement.fit.folder import TrackRecord, fingerprint
from study.movement.fit.held_out import held_out, predictive, with_blocks
from study.movement.fit.schedule import schedule
from study.movement.reader import read_tracks

RECORD = TrackRecord("same", "6 h", "joint", 2, "~ 1", True, ["held_out"])


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    hours = (random.exponential(2, 3000) + 30 * (random.random(3000) < 0.02)).cumsum()
    lon, lat = random.normal(0, 0.02, (2, 3000)).cumsum(1)
    dates = pd.Timestamp("2016") + pd.to_timedelta(hours, "h").round("s")
    return pd.DataFrame({"id": np.repeat(["a", "b"], 1500), "date": dates, "lc": "A", "lon": lon + 9, "lat": lat})


def test_a_tenth_is_held_out_in_short_blocks_whatever_the_step_and_never_a_segments_end(table):
    data = with_blocks(read_tracks(table))
    whole, coarse, broken = (schedule(data, 3600 * step, 3600 * gap) for step, gap in [(2, 200), (9, 200), (2, 20)])
    chosen = [plan.data.fixes[held_out(plan)] for plan in (whole, coarse, broken)]
    pd.testing.assert_frame_equal(*chosen[:2])
    assert 0.08 < len(chosen[0]) / len(table) < 0.12 and 2 < chosen[0].groupby("block").size().mean() < 5
    assert set(chosen[2]["fix"]) < set(chosen[0]["fix"])
    apart = broken.data.fixes["date"].diff() > pd.Timedelta("20h")
    assert not (held_out(broken) & (apart | apart.shift(-1, fill_value=True))).any()


def test_the_fingerprint_is_of_the_fixes_and_not_of_their_order_or_errors(table):
    variants = table, table[::-1].assign(lc="B"), table.assign(lat=table["lat"] + 1e-4)
    same, reordered, moved = (fingerprint(read_tracks(each).fixes) for each in variants)
    assert same == reordered != moved


@pytest.mark.parametrize(("scale", "df"), [(0.002, 5), (0.5, 3), (4, 0.8)])
def test_scores_and_residuals_match_the_exact_convolution(scale, df):
    """The position is standard normal on each axis, and the fix's error anything from precise to wild."""
    random, shape = np.random.default_rng(0), (1000, 2)
    fixes = random.normal(size=shape) + scale * random.standard_t(df, shape)
    errors = fixes[..., None] - random.normal(size=(*shape, 200))
    score, below = predictive(errors, np.full(errors.shape, scale), np.full(shape, df))

    levels = (np.arange(2000) + 0.5) / 2000
    narrow, wide = sorted([stats.norm(), stats.t(df, scale=scale)], key=lambda each: each.ppf(0.9))
    offsets = fixes[..., None] - narrow.ppf(levels)
    exact = np.log(wide.pdf(offsets).mean(-1)).sum(1)
    assert abs(np.mean(score - exact)) < 0.05 and np.median(abs(score - exact)) < 0.15
    assert abs(below - wide.cdf(offsets).mean(-1)).mean() < 0.025
    assert np.mean(abs(below - 0.5) < 0.475) == pytest.approx(0.95, abs=0.012)


def folder_with(path, scores, first=0, **changes):
    """Each block has four fixes."""
    path.mkdir()
    fix = first + np.arange(len(scores))
    pd.DataFrame({"fix": fix, "block": fix // 4, "log_score": scores}).to_csv(path / "held_out.csv", index=False)
    for name in ("parameters", "states"):
        (path / f"{name}.csv").touch()
    replace(RECORD, **changes).write(path)
    return path


def test_fits_are_ranked_on_their_common_fixes_with_an_se_of_the_blocks(tmp_path, capsys):
    gains = np.random.default_rng(0).normal(1, 1, 50)
    worse = folder_with(tmp_path / "worse", np.r_[[99] * 8, np.zeros(200)], converged=False)
    better = folder_with(tmp_path / "better", gains.repeat(4), first=8, step="2 h", states=3)
    table = study.compare_fits({"old": worse, "new": better})
    assert table[["fit", "step", "states"]].values.tolist() == [["new", "2 h", 3], ["old", "6 h", 2]]
    expected = [-4 * gains.sum(), 4 * 50 * stats.sem(gains)]
    assert table.loc[1, ["difference", "difference_se"]].tolist() == pytest.approx(expected)
    assert main(["fit", "compare", str(worse), str(better)]) == 0
    said = capsys.readouterr().out
    assert "better predicts held-out fixes best" in said and "200 fixes, in 50 blocks" in said
    assert "too little" not in said and "did not converge" in said


def test_one_fit_given_twice_is_refused(tmp_path):
    folder = folder_with(tmp_path / "a", np.ones(40))
    with pytest.raises(study.InputError, match="more than once"):
        study.compare_fits(folder, f"{folder}/../a/")


@pytest.mark.parametrize(
    ("changes", "damage", "cause"),
    [
        ({"data": "other"}, None, "not fitted to the same fixes"),
        ({"tables": []}, None, "no held_out.csv.*--no-compare"),
        ({"first": 100}, None, "too few held-out fixes in common"),
        ({}, lambda path: (path / "fit.json").unlink(), "no held_out.csv"),
        ({}, lambda path: (path / "held_out.csv").write_text("fix,block,log_score\n1,1,"), "damaged"),
        ({}, lambda path: (path / "parameters.csv").unlink(), "not a folder that holds a finished fit"),
        ({}, lambda path: (path / "states.csv").unlink(), "one of counts"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(tmp_path, changes, damage, cause):
    first, second = folder_with(tmp_path / "a", np.ones(40)), folder_with(tmp_path / "b", np.ones(40), **changes)
    if damage:
        damage(second)
    with pytest.raises(study.InputError, match=cause):
        study.compare_fits(first, second)
