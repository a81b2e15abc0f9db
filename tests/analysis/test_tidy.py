from pathlib import Path
from random import Random

import pandas as pd
import pytest

import study
from study.analysis.measures.tidy import read_tidy

CASES = Path(__file__).parents[1] / "cases" / "tables"
SD_FACTOR = pd.read_csv(CASES / "sd_factor.csv")


def test_a_factor_called_sd_is_not_the_standard_error():
    table = study.table(CASES / "sd_factor.csv")
    expected = (SD_FACTOR["std_err"] ** 2).groupby([SD_FACTOR["n"], SD_FACTOR["sd"]]).mean() ** 0.5
    assert table["model_se"].tolist() == pytest.approx(expected.tolist())


def test_an_sd_unlike_the_spread_of_the_estimates_is_asked_about():
    rows = SD_FACTOR.drop(columns="std_err").query("sd == 1").rename(columns={"n": "size"})
    with pytest.raises(study.InputError, match="Give --sd sd, or --factors size sd"):
        study.table(rows)
    assert set(study.table(rows, sd="sd")["model_se"]) == {1}
    assert read_tidy(rows, factors=["size", "sd"]).attrs["columns"].get("sd") is None


def test_each_quantity_has_its_own_truth():
    path, truth = CASES / "two_truths.csv", {"slope": -0.5, "variance": 0.75}
    means = pd.read_csv(path).groupby("parameter")["estimate"].mean()
    assert study.table(path, truth=truth)["bias"].tolist() == pytest.approx((means - pd.Series(truth)).tolist())
    assert study.table(path, truth={"slope": "-0.5"})["truth"].isna().tolist() == [False, True]
    assert "Every quantity" in read_tidy(path, truth=-0.5).attrs["notes"][0]
    for wrong, message in (({"slop": 1}, "Did you mean 'slope'"), ({"slope": "steep"}, "'steep', which is not")):
        with pytest.raises(study.InputError, match=message):
            study.table(path, truth=wrong)


@pytest.mark.parametrize("seed", range(8))
def test_units_and_totals_are_not_cells(tmp_path, seed):
    random = Random(seed)
    header, *lines = SD_FACTOR.to_csv(index=False).splitlines()
    units = random.choice([",,,g,g,g", "number,count,(g),(g),(g),(g)", "-,-,-,mm,-,-"])
    total = random.choice(["Total,,,301.5,,", "Mean,50,2,1.005,0.3,1", f",,,{SD_FACTOR['estimate'].sum():.2f},,"])
    if seed % 2:
        lines.insert(50, "Mean,25,1,1.01,0.2,1")
    (path := tmp_path / "estimates.csv").write_text("\n".join([header, units, *lines, total]))
    pd.testing.assert_frame_equal(study.table(path), study.table(SD_FACTOR))
    assert len(read_tidy(path).attrs["notes"]) == 2 + seed % 2


def test_a_table_may_hold_p_values_alone():
    rows = pd.read_csv(CASES / "pvalues.csv")
    for alpha in (0.05, 0.01):
        expected = (rows["p_value"] <= alpha).groupby(rows["method"]).mean()
        table = study.table(CASES / "pvalues.csv", alpha=alpha)
        assert table["power"].tolist() == pytest.approx(expected.tolist())
        assert table[["n", "n_failed"]].to_numpy().tolist() == [[100, 0]] * 2


def test_scenarios_numbered_straight_through_stay_apart_and_a_truth_must_be_filled_down():
    rows = pd.DataFrame({"rep": range(40), "truth": [0] * 20 + [1] * 20, "estimate": 0.25})
    assert study.table(rows)["bias"].tolist() == [0.25, -0.75]
    with pytest.raises(study.InputError, match="Row 2 has no true value"):
        study.table(rows.assign(truth=rows["truth"].where(rows["rep"] == 0)))


def test_a_quantity_may_be_called_total():
    rows = pd.DataFrame({"rep": 1, "quantity": ["slope", "sd", "mean", "total"], "estimate": [1.5, 2, 3, 4]})
    assert study.table(rows)["mean"].tolist() == [1.5, 2, 3, 4]
