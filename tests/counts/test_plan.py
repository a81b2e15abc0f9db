"""Plans from end to end, through the runner."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from study.cli import main
from study.counts.data.posing import Request, pose, read
from study.counts.plan.pilot import by_moments, population_from
from study.counts.plan.population import CountPopulation
from study.counts.plan.question import CountScenario
from study.counts.plan.resampling import Resampler
from study.counts.plan.structure import Structure
from study.mixed.priors import Priors


@pytest.mark.slow
def test_a_plan_for_power_finds_the_textbook_sample_size_and_its_store_is_reused(tmp_path, capsys, fits_done):
    """With so many events, the count is the rate, and Fisher's z gives the power of a correlation."""
    words = "--rate 5000 --cv 0.2 --r2 0.2 --length 1h --individuals 15:60 --power 0.8 --cost-individual 10"
    assert main(["plan", "counts", *words.split(), "--out", str(tmp_path), "cluster.workers=1"]) == 0
    said = capsys.readouterr().out
    assert said.startswith(
        "At 5000 events an hour and an expected CV of 0.2, 20 events take 14.4 seconds, and then 44%"
    )
    (chosen,) = pd.read_csv(tmp_path / "plan.csv").query("recommended").itertuples()
    assert chosen.individuals == pytest.approx(
        3 + (stats.norm.ppf([0.975, 0.8]).sum() / np.arctanh(0.2**0.5)) ** 2, abs=3
    )
    assert f"Use {chosen.individuals} individuals, each watched once for 1 hour" in said

    (store,) = tmp_path.glob("*.zarr")
    done = fits_done(store)
    for output in ("plan.csv", "report.html"):  # as if it had been interrupted
        (tmp_path / output).unlink()
    values = {"rate": 5000, "cv": 0.2, "r2": 0.2, "length": "1h", "individuals": "15:60"}
    again = study.plan_counts(**values, power=0.8, cost_individual=20, out=tmp_path, quiet=True)
    assert (again.design["power"], again.design["cost"]) == pytest.approx((chosen.power, 2 * chosen.cost))
    assert fits_done(store) == done == again.fits


def pilot_counts(nests, visits):
    """12 events an hour, with a CV of 0.5, of which age explains 0.3 and the nest half of the rest."""
    generator, variance = np.random.default_rng(4), np.log1p(0.25)
    nest = np.arange(nests).repeat(visits)
    age, noise = generator.standard_normal((2, len(nest)))
    among = np.log1p(0.5 * np.expm1(0.7 * variance))
    log_rate = (0.3 * variance) ** 0.5 * age + among**0.5 * generator.standard_normal(nests)[nest]
    log_rate += (0.7 * variance - among) ** 0.5 * noise - variance / 2
    minutes = generator.uniform(60, 180, len(nest))
    return pd.DataFrame(
        {"nest": nest, "age": age, "minutes": minutes, "n": generator.poisson(minutes / 5 * np.exp(log_rate))}
    )


def test_a_pilot_gives_the_values_behind_its_counts():
    data, formula = pilot_counts(100, 4), "n ~ age + (1|nest)"
    fit = study.fit_counts(data, formula, exposure="minutes", samples=300)
    assert by_moments(fit.data, 1 / 60) == pytest.approx({"rate": 12, "cv": 0.5}, rel=0.12)
    structure = Structure("nest", {})
    found = CountPopulation(fit.data.data(fit.priors), fit.draws, structure, Resampler.of(fit.data), 1 / 60)
    _, pilot = population_from(found, "response", CountScenario(), [])
    for name, truth in {"rate": 12, "cv": 0.5, "r2": 0.3, "repeatability": 0.5}.items():
        assert abs(pilot.values[name] - truth) < 3 * pilot.draws[name].std() < 0.6 * truth
    assert pilot.vague == []
    population, stated = population_from(found, "response", CountScenario(r2=0.1), [])
    np.testing.assert_allclose(population.reported()["r2_latent"], 0.1)
    for name in ("rate", "cv"):
        np.testing.assert_allclose(stated.draws[name], pilot.draws[name])


@pytest.mark.slow
def test_a_plan_from_a_fit_gives_a_sites_treatment_its_textbook_error(tmp_path, capsys):
    """One nest differs from its site, so the treatment is not quite the sites' own."""
    generator, nest = np.random.default_rng(0), np.arange(120).repeat(3)
    site = nest // 5
    table = pd.DataFrame({"nest": nest, "site": site, "fed": np.where((site % 2 == 1) | (nest == 0), "yes", "no")})
    table["mass"] = generator.normal(0, 1, 24)[site] + generator.normal(0, 0.7, 120)[nest] + generator.normal(size=360)
    fit = study.fit_counts(table, "mass ~ fed + (1|site/nest)", family="gaussian", engine="reml", out=tmp_path / "fit")
    words = "--individual site:nest --term fed[yes] --effect 0.5 --rmse 0.9 --individuals 120 --repeats 3"
    assert (
        main(
            [
                "plan",
                f"{tmp_path}/fit",
                *words.split(),
                "--cost-individual",
                "1",
                "--thoroughness",
                "0.3",
                "--out",
                f"{tmp_path}/plan",
            ]
        )
        == 0
    )
    assert "Each site:nest has, on average: 1 site, shared by 5 individuals" in capsys.readouterr().out
    (planned,) = pd.read_csv(tmp_path / "plan/plan.csv").itertuples()
    assert planned.rmse == pytest.approx(fit.quantity("coefficient").at["fed[yes]", "sd"], rel=0.12)
    assert np.isfinite(planned.interval_width)
    assert pd.read_csv(tmp_path / "plan/layout.csv").nunique().to_dict() == {"site:nest": 120, "site": 24}


def test_a_pilot_with_an_outcome_gives_the_variance_of_the_whole_rate_that_predicts_it(visits):
    request = Request("visits ~ age + habitat + (1|nest)", "minutes", outcome="mass ~ visits")
    posed = pose(read(visits, request), request)
    draws = {"coefficients": [[2, 0.3, 0.2]], "root_0": [[[0.4]]], "sigma": [0.1], "outcome_correlation": [0.5]}
    found = CountPopulation(
        posed.data(Priors()), {name: np.array(each) for name, each in draws.items()}, Structure("nest", {})
    )
    population, pilot = population_from(found, "predictor", CountScenario(), [])
    by_habitat = np.var(posed.outcome.rate_basis @ [0.3, 0.2])
    assert population.parameters["root_0"].item() ** 2 == pytest.approx(0.16 + by_habitat)
    assert 0 < by_habitat < 0.13
    assert pilot.values["r2"] == 0.25
