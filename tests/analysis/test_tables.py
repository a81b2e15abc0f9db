import numpy as np
import pandas as pd
import pytest

import study
from study.analysis.report.display import display, with_error
from study.cli import main

ROWS = pd.DataFrame(
    {
        "size": np.repeat([100, 20], 4),
        "Rep": [1, 2] * 4,
        "model": ["=1+1", "=1+1", "a|b_%", "a|b_%"] * 2,
        "beta": [0.25, 0.75, 1.5, 2.5, -1.0, 1.0, 0.5, np.nan],
        "SE": 0.5,
    }
)
OPTIONS = ["--estimate", "beta", "--method", "model", "--truth", "0.5"]


@pytest.fixture
def csv(tmp_path):
    ROWS.to_csv(tmp_path / "estimates.csv", index=False)
    return str(tmp_path / "estimates.csv")


def test_named_columns_a_constant_truth_and_normal_intervals():
    table = study.table(ROWS, estimate="beta", method="model", truth=0.5)
    assert table[["size", "n", "bias", "coverage"]].to_numpy().tolist() == [
        [20, 2, -0.5, 0.5],
        [20, 1, 0, 1],
        [100, 2, 0, 1],
        [100, 2, 1.5, 0],
    ]


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "na_rep": "NA"}, {"index": True}])
def test_a_file_gives_what_its_frame_gives(tmp_path, style):
    ROWS.to_csv(tmp_path / "e.csv", **{"index": False, **style})
    options = {"estimate": "beta", "method": "model", "truth": 0.5}
    pd.testing.assert_frame_equal(study.table(tmp_path / "e.csv", **options), study.table(ROWS, **options))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {}, "Name the column of estimates"),
        (ROWS, {"estimate": "betta"}, "Did you mean 'beta'"),
        (ROWS, {"estimate": "model"}, "Row 1: model is '=1\\+1', which is not a number"),
        (ROWS, {"estimate": "beta", "truth": "true_beta"}, "Unknown column 'true_beta'"),
        (ROWS, {"estimate": "beta", "lower": "SE"}, "both of its limits"),
        (ROWS, {"estimate": "SE", "sd": "beta"}, "Row 5 has a negative SD"),
        (ROWS.assign(seconds=range(8)), {"estimate": "beta"}, "Name the factors"),
        (ROWS.assign(status="fine"), {"estimate": "beta"}, "Unknown status value 'fine'"),
        (ROWS, {"estimate": "beta", "method": "model", "where": {"size": 30}}, "Unknown level of size '30'"),
        (ROWS, {"estimat": "beta"}, "Did you mean 'estimate'"),
        (pd.DataFrame({"method": ["CC"] * 20 + ["cc"], "estimate": 1}), {}, "Row 21 has method 'cc'"),
        (ROWS.assign(sd=2), {"estimate": "beta"}, "Either 'SE' or 'sd'"),
        (ROWS.assign(status=0), {"estimate": "beta"}, "Does 0 in 'status' mean success"),
        (ROWS, {"estimate": "beta", "factors": ["size"]}, "Row 3 repeats"),
        (ROWS[:0], {"estimate": "beta"}, "no rows"),
        ("nowhere.zarr", {}, "no store or table"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(study.InputError, match=message):
        study.table(rows, **options)


@pytest.mark.parametrize("numbers", [{}, {"rep": [*range(10)] * 2}])
def test_scenarios_that_differ_only_in_their_truth_stay_apart(numbers):
    rows = pd.DataFrame({"truth": np.repeat([0, 1], 10), "estimate": np.repeat([0.1, 0.9], 10), "se": 0.2, **numbers})
    assert study.table(rows)[["factor_truth", "power"]].to_numpy().tolist() == [[0, 0], [1, 1]]


def test_pairing_needs_numbered_replicates():
    with pytest.raises(study.InputError, match="--replicate"):
        study.compare(ROWS.drop(columns="Rep"), estimate="beta", method="model")


def test_the_terminal_shows_varied_factors_and_the_counts(make_store, capsys):
    store = make_store({"size": [10.0, 20.0], "fixed": [0.5]}, unconverged=3)
    assert main(["table", str(store.path), "--exclude-unconverged", "--where", "method=right"]) == 0
    header, _, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header[:6] == ["size", "method", "quantity", "n", "n_unconverged", "n_failed"]
    assert [row[:6] for row in rows] == [[size, "right", "mu", "37", "3", "0"] for size in ("10", "20")]


def test_text_stays_text_in_every_format(csv, tmp_path):
    expected = {"csv": ["'=1+1", "bias_mcse"], "md": [r"| a\|b\_% |"], "tex": [r"a\textbar{}b\_\%", "$-$0.5 (1.0)"]}
    for suffix, parts in expected.items():
        out = tmp_path / f"table.{suffix}"
        assert main(["table", csv, *OPTIONS, "--out", str(out)]) == 0
        assert [part for part in parts if part not in out.read_text()] == []


def test_the_estimates_are_never_overwritten(csv, capsys):
    assert main(["table", csv, *OPTIONS, "--out", csv]) == 2
    assert main(["table", csv, *OPTIONS, "--out", "table.docx"]) == 2
    assert main(["table", csv, *OPTIONS, "--measures", "bais"]) == 2
    assert "Did you mean 'bias'" in capsys.readouterr().err
    pd.testing.assert_frame_equal(pd.read_csv(csv), ROWS)


def test_comparisons_on_the_command_line(csv, capsys):
    assert main(["table", csv, *OPTIONS, "--compare", "--measures", "bias_difference"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].endswith("1.50 (0.25)")


@pytest.mark.parametrize(
    ("value", "mcse", "text"),
    [
        (0.016766, 0.004779, "0.0168 (0.0048)"),
        (-0.00001, 0.0996, "0.00 (0.10)"),
        (12345.6, 250.0, "12346 (250)"),
        (1.0, 0.0, "1 (0)"),
        (0.123456, np.nan, "0.1235"),
        (np.nan, np.nan, ""),
        (3e-12, 1e-13, "3.000e-12 (1.0e-13)"),
    ],
)
def test_digits_follow_the_monte_carlo_error(value, mcse, text):
    assert with_error(value, mcse) == text


def test_control_characters_do_not_reach_the_terminal():
    assert display(pd.DataFrame({"level": ["a\n\x1b[2Jb"]})).rows == [["a  [2Jb"]]
