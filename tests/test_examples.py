from pathlib import Path

import pytest

import study

EXAMPLES = Path(__file__).parents[1] / "examples"


def table_of(name, tmp_path, **factors):
    study.run(
        EXAMPLES / name, factors=factors, replicates=400, figures=[], out=tmp_path / "out", cluster={"workers": 1}
    )
    return study.table(tmp_path / "out").query("quantity == 'effect'").set_index("method")


def test_adjusting_for_baseline_removes_dropout_bias(tmp_path):
    table = table_of("trial", tmp_path, patients=200, dropout=0.4)
    assert table.loc["t_test", "bias"] < -0.2
    assert table.loc["ancova", "bias"] == pytest.approx(0, abs=3 * table.loc["ancova", "bias_mcse"])
    assert table.loc["ancova", "coverage"] == pytest.approx(0.95, abs=0.033)  # three SEs


def test_the_usual_interval_undercovers_with_three_studies(tmp_path):
    table = table_of("meta_analysis", tmp_path, studies=3, tau=0.5)
    assert table.loc["dersimonian_laird", "coverage"] < 0.87 < table.loc["bayes", "coverage"]
