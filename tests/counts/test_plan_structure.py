"""A planned study has its pilot's groups, and covariates that belong to the same ones."""

import jax
import numpy as np
import pandas as pd
import pytest

import study
from study.counts.data.posing import Request, pose, read
from study.counts.fit.record import Record
from study.counts.plan.resampling import Resampler
from study.counts.plan.structure import Spread, Structure, confounded

GROUPS = "(1|male) + (1|female) + (1|pair) + (1|brood) + (1|site)"
FORMULA = f"visits ~ habitat * age + chicks + {GROUPS}"


@pytest.fixture(scope="module")
def pilot():
    """60 males in 6 sites. Each has 2 mates that he shares with another, 4 broods, and 2 watches of each."""
    male, watch = np.divmod(np.arange(480), 8)
    generator, brood, site = np.random.default_rng(0), np.arange(480) // 2, male // 10
    female = np.where(watch < 4, male // 2, 100 + site * 5 + male % 5)
    columns = {"male": male, "female": female, "pair": np.arange(480) // 4, "brood": brood, "site": site}
    table = pd.DataFrame(columns).assign(
        habitat=np.where(site % 2, "wood", "field"),
        chicks=generator.integers(1, 9, 240)[brood],
        age=6 + 4 * (watch % 2),
        visits=generator.poisson(9, 480),
    )
    return pose(read(table, Request(FORMULA)), Request(FORMULA))


@pytest.fixture(scope="module")
def structure(pilot):
    return Structure.of({group.name: group.level for group in pilot.groups}, "male")


def as_table(layout):
    return pd.DataFrame({name: level.ravel() for name, level in layout.items()})


def test_the_structure_is_read_from_the_pilot_and_is_that_of_a_larger_study(structure):
    assert structure.spreads == {
        "brood": Spread(4, 1),
        "pair": Spread(2, 1),
        "female": Spread(2, 2),
        "site": Spread(1, 10, 6),
    }
    assert "2 female, shared by 2 individuals; 1 site, of 6 in all" in structure.in_words()
    rows = as_table(structure.laid_out(200, 8))
    assert rows.groupby("male").nunique().drop_duplicates().to_dict("records") == [
        {"brood": 4, "pair": 2, "female": 2, "site": 1}
    ]
    assert rows.groupby("female")["male"].nunique().mean() == pytest.approx(2, abs=0.02)
    assert rows["site"].nunique() == 6
    assert (rows.groupby("brood").nunique() == 1).all(axis=None)
    assert (rows.groupby("pair")["female"].nunique() == 1).all()


def test_fractions_are_means_and_a_group_that_is_always_new_stays_so():
    male = np.arange(100).repeat(4)
    levels = {"male": male, "mate": 2 * male + (male % 4 == 0) * (np.arange(400) % 2), "day": np.arange(400) % 50}
    structure = Structure.of({name: pd.factorize(level)[0] for name, level in levels.items()}, "male")
    each = as_table(structure.laid_out(500, 6)).groupby("male").nunique().mean()
    assert each.to_dict() == pytest.approx({"mate": 1.25, "day": 6}, abs=0.06)


def test_one_mate_makes_one_pair_which_cannot_be_told_from_the_male(structure):
    season = structure.changed({"female": 1, "brood": 3}, {"female": 1}, {"site": 1})
    assert [each.in_words() for each in confounded(season.laid_out(30, 6), "male", with_rows=True)] == [
        "site has one level, so its variance goes unseen",
        "pair cannot be separated from male",
        "female cannot be separated from male",
    ]
    assert confounded(structure.laid_out(30, 8), "male", with_rows=True) == []
    assert ("brood", "") in confounded(structure.laid_out(30, 4), "male", with_rows=True)
    with pytest.raises(study.InputError, match="as the pilot nests it"):
        structure.changed({"female": 3, "brood": 2}, {}, {})


def test_each_covariate_is_drawn_for_the_group_that_it_belongs_to(pilot, structure):
    resampler, layout = Resampler.of(pilot), structure.laid_out(90, 8)
    draw = jax.jit(jax.vmap(lambda key: resampler.fixed.at(resampler.donors(key, layout, (8, 90)))))
    bases = np.asarray(draw(jax.random.split(jax.random.key(0), 50)))
    np.testing.assert_allclose(np.cov(np.concatenate(bases).T), np.eye(4), atol=0.06)
    matrix = np.column_stack([np.ones(720), bases[0]]) @ np.linalg.inv(pilot.covariates.to_coefficients)
    rows = as_table(layout).join(pd.DataFrame(matrix.round(6), columns=pilot.covariates.names))
    assert (rows.groupby("site")["habitat[wood]"].nunique() == 1).all()
    assert 2 <= rows.groupby("site")["habitat[wood]"].first().sum() <= 4
    assert (rows.groupby("brood")["chicks"].nunique() == 1).all()
    assert (rows.groupby("brood")["age"].sum() == 16).all()
    assert (rows["habitat[wood]:age"] == rows["habitat[wood]"] * rows["age"]).all()


def test_covariates_that_only_cluster_by_a_group_do_so_as_much_in_the_plan():
    generator, nest, day = np.random.default_rng(0), np.arange(400) // 4, np.arange(400) % 7
    table = pd.DataFrame({"y": generator.poisson(5, 400), "nest": nest, "site": nest // 20, "day": day})
    table["height"] = generator.normal(size=5)[nest // 20] + generator.normal(0, 0.1, 100)[nest]
    table["warmth"] = generator.normal(size=7)[day] + generator.normal(0, 0.1, 400)
    request = Request("y ~ height + warmth + (1|site) + (1|nest) + (1|day)")
    pilot = pose(read(table, request), request)
    resampler = Resampler.of(pilot)
    layout = Structure.of({group.name: group.level for group in pilot.groups}, "nest").laid_out(100, 4)
    basis = jax.jit(lambda key: resampler.fixed.at(resampler.donors(key, layout, (4, 100))))(jax.random.key(0))
    matrix = np.column_stack([np.ones(400), basis]) @ np.linalg.inv(pilot.covariates.to_coefficients)
    rows = as_table(layout).assign(height=matrix[:, 1], warmth=matrix[:, 2])
    for name, group in {"height": "site", "warmth": "day"}.items():
        assert rows.groupby(group)[name].std().mean() == pytest.approx(0.1, rel=0.25)


@pytest.fixture
def folder(pilot, tmp_path):
    sds = {f"root_{number}": np.full((1, 1, 1), 0.15) for number in range(5)}
    parameters = {"coefficients": np.array([[2.2, 0.1, 0.1, 0.1, 0]]), "sigma": np.array([0.3]), **sds}
    Record(pilot.request, pilot.rows, "ml", parameters, -1.0, 11, True, []).write(tmp_path)
    return tmp_path


def test_a_plan_says_when_no_design_can_separate_two_effects(folder):
    with pytest.raises(study.InputError, match=r"however large: .*female cannot be separated from male"):
        study.plan_counts(
            folder,
            question="repeatability",
            individual="male",
            each={"female": 1},
            sharing={"female": 1},
            rmse=0.05,
            cost_individual=1,
            quiet=True,
        )


def test_a_plan_says_when_its_target_is_larger_than_the_quantity(folder, monkeypatch):
    class Stop(Exception): ...

    def stop(problem, *_):
        raise Stop(problem)

    monkeypatch.setattr("study.counts.plan.request.make_plan", stop)
    with pytest.raises(Stop) as stopped:
        study.plan_counts(folder, question="repeatability", individual="male", rmse=0.15, cost_individual=1, quiet=True)
    (problem,) = stopped.value.args
    assert problem.pilot.values["repeatability"] == pytest.approx(np.expm1(0.0225) / np.expm1(0.2325), rel=1e-3)
    assert "allows an error larger than repeatability of male" in problem.pilot.notes[0]
    assert problem.choices.efforts["repeats"].max() == 8
