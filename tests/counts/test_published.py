"""The worked numbers are from Pick et al.'s Figure 4 and section VI(3)."""

import jax
import numpy as np
import pandas as pd
import pytest

import study
from study.cli import main
from study.errors import StudyWarning
from study.mixed.model import reported_at


@pytest.mark.parametrize(("mean", "observed"), [(20, 0.32), (10, 0.24), (5, 0.16)])
def test_the_papers_observed_repeatabilities(mean, observed):
    among, total = np.log1p(0.5 * 0.3**2), np.log1p(0.3**2)
    data = study.Mixed("y ~ (1|bird)", "poisson_lognormal").arguments({"y": np.arange(10), "bird": np.arange(10) // 2})
    values = {"coefficients": [np.log(mean) - among / 2], "root_0": [[among**0.5]], "sigma": (total - among) ** 0.5}
    reported = jax.jit(reported_at)(data["data"], {name: np.array(value) for name, value in values.items()})
    shares = {scale: reported[f"repeatability_{scale}"][0] for scale in ("expected", "observed")}
    assert shares["expected"] == pytest.approx(0.5)
    assert shares["observed"] == pytest.approx(observed, abs=0.005)
    row = study.fit_summaries(mean=mean, sd=np.sqrt(mean + (0.3 * mean) ** 2), repeatability=float(shares["observed"]))
    assert row.loc[0, ["expected_cv", "repeatability_expected"]].tolist() == pytest.approx([0.3, 0.5])


def test_rates_per_hour_give_the_papers_false_cvs_unless_the_exposure_is_given():
    rates = {"mean": 10, "sd": [3.75, 5.4]}
    assert study.fit_summaries(**rates)["expected_cv"].tolist() == pytest.approx([0.2, 0.438], abs=0.002)
    assert study.fit_summaries(**rates, exposure=[2, 0.5])["expected_cv"].tolist() == pytest.approx(
        [0.3] * 2, abs=0.003
    )


def test_a_correlation_is_corrected_back_to_that_of_the_rates():
    random = np.random.default_rng(0)
    rate = 4 * random.lognormal(0, 0.4, 200_000)
    count, outcome = random.poisson(rate), random.normal(-rate, 2)
    row = study.fit_summaries(mean=count.mean(), sd=count.std(), correlation=np.corrcoef(count, outcome)[0, 1])
    assert row.at[0, "correlation_expected"] == pytest.approx(np.corrcoef(rate, outcome)[0, 1], abs=0.01)


def test_the_command_keeps_a_tables_other_columns_and_flags_what_it_cannot_correct(tmp_path):
    (tmp_path / "papers.csv").write_text("Paper,Mean,SD,R2\n=A,20,7.5,0.32\nB,20,4,0.1\nC,5,2.7,0.6\nD,5,,0.1\n")
    assert main(["fit", "summaries", str(tmp_path / "papers.csv"), "--out", str(tmp_path / "out.csv")]) == 0
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["Paper"].tolist() == ["'=A", "B", "C", "D"]
    assert table["r2_expected"].tolist() == pytest.approx([0.497, np.nan, 1.91, np.nan], abs=0.005, nan_ok=True)
    assert table["note"].fillna("").str[:7].tolist() == ["", "no more", "above 1", "an inpu"]


@pytest.mark.parametrize(
    ("words", "message"),
    [("--mean 3", "--mean and --sd"), ("--mean 0 --sd 1", "mean is 0"), ("--mean 3 --sd 2 --r2 40", "r2 is 40")],
)
def test_bad_summaries_are_refused(capsys, words, message):
    assert main(["fit", "summaries", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_total_is_not_a_study(tmp_path):
    (tmp_path / "papers.csv").write_text("Study;Mean;SD\nA;20,0;7,5\nB;10;4\nTotal;30;11,5\n")
    with pytest.warns(StudyWarning, match="Left out row 4: the row is a total"):
        table = study.fit_summaries(tmp_path / "papers.csv")
    assert table["mean"].tolist() == [20, 10]
    assert table.attrs["reading"] == "Read mean from 'Mean', sd from 'SD'."
