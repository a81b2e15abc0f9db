"""From a user's table and formula to the arrays that are fitted. Nothing here samples."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import study
from study.counts.data.posing import Request, pose, read
from study.counts.fit.naive import naive_estimates

FORMULA = "visits ~ age + habitat + (1|nest)"


def posed(table, formula=FORMULA, exposure="minutes", outcome=None, **options):
    request = Request(formula, exposure, outcome=outcome, **options)
    return pose(read(table, request), request)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("age * habitat", "age * habitat"),
        ("0 + habitat + log(age)", "0 + habitat + np.log(age)"),
        ("habitat / age + I(age^2)", "habitat / age + I(age**2)"),
        ("factor(brood_size) + age", "C(brood_size) + age"),
    ],
)
def test_fixed_effects_are_coded_as_in_statsmodels(visits, ours, theirs):
    fitted = naive_estimates(posed(visits, f"visits ~ {ours}"))["coefficient_naive"]
    reference = smf.ols(f"I(visits / minutes) ~ {theirs}", visits).fit()
    np.testing.assert_allclose(np.sort(fitted.estimate), np.sort(reference.params), rtol=1e-8)
    np.testing.assert_allclose(np.sort(fitted.sd), np.sort(reference.bse), rtol=1e-8)


def test_the_naive_mixed_model_agrees_with_statsmodels(visits):
    ours = naive_estimates(posed(visits, "visits ~ age + (1|nest)", None))
    theirs = smf.mixedlm("visits ~ age", visits, groups="nest").fit()
    among, fixed = theirs.cov_re.iloc[0, 0], theirs.params["age"] ** 2 * visits["age"].var()
    assert ours["coefficient_naive"].estimate == pytest.approx(theirs.fe_params.to_numpy(), rel=1e-4)
    assert ours["repeatability_naive"].estimate == pytest.approx([among / (among + fixed + theirs.scale)], abs=1e-3)


@pytest.mark.parametrize("bins", [1, 3, 8, 20])
def test_naive_figures_match_the_papers_for_lendvais_swallows(shared, validation, bins):
    icc, cv = (pd.read_csv(shared / f"reference/lendvai_{name}.csv", index_col="time") for name in ("icc", "cv"))
    ours = naive_estimates(posed(validation("real_data").lendvai(bins), "visits ~ (1|bird)", None))
    assert ours["repeatability_naive"].estimate == pytest.approx([icc.ICC[15 * bins]], abs=1e-4)
    assert ours["cv_naive"].estimate == pytest.approx(cv.cv[15 * bins])


def test_groups_are_nested_or_crossed_and_their_numbers_are_labels(visits):
    table = visits.assign(site=np.arange(150) // 30, box=np.arange(150) // 3 % 10, observer=["7", "007"] * 75)
    data = posed(table, "visits ~ (1|site/box) + (1|observer)")
    assert {group.name: len(group.labels) for group in data.groups} == {"observer": 2, "site": 5, "site:box": 50}
    assert "observer has only 2 levels" in data.rows.notes[0]


def test_incomplete_rows_are_left_out_once_with_a_reason(visits):
    table = visits.astype(object)
    table.loc[0, ["visits", "age"]] = None
    table.loc[1, "nest"], table.loc[2, "minutes"], table.loc[3, "minutes"], table.loc[4, "mass"] = "NA", 0, None, None
    data = posed(table)
    assert data.rows.reasons.to_dict() == {
        1: "visits is missing",
        2: "nest is missing",
        3: "minutes is zero",
        4: "minutes is missing",
    }
    np.testing.assert_array_equal(data.response, visits["visits"][4:])


def test_files_as_users_save_them_give_the_same_problem(visits, tmp_path):
    table = visits.assign(minutes=visits["minutes"] + 0.5).rename(columns={"age": "Chick age", "nest": "nest.id"})
    table.to_excel(tmp_path / "visits.xlsx", index=False, startrow=2)
    table.to_csv(tmp_path / "visits.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    formula = "visits ~ `Chick age` + habitat + (1|nest.id)"
    clean = posed(table, formula)
    for name in ("visits.xlsx", "visits.csv"):
        data = posed(tmp_path / name, formula)
        np.testing.assert_array_equal(data.exposure, clean.exposure)
        np.testing.assert_array_equal(data.covariates.basis, clean.covariates.basis)
        assert data.groups[0].labels == clean.groups[0].labels


def test_a_spreadsheets_total_is_no_observation(visits):
    total = pd.DataFrame([{**visits[["age", "minutes", "visits"]].sum(), "nest": "Total"}])
    reasons = posed(pd.concat([visits, total]), "visits ~ age + (1|nest)").rows.reasons
    assert reasons.to_dict() == {151: "the row is a total or a mean of the others"}
    assert posed(visits.assign(habitat=["partial", "total"] * 75)).rows.reasons.empty


def test_levels_that_look_alike_are_pointed_out(visits):
    visits.loc[0, "habitat"] = "Meadow."
    assert posed(visits).rows.notes == ["habitat has separate levels that look alike: meadow | Meadow."]


def test_an_offset_is_an_exposure(visits):
    assert posed(visits, "visits ~ offset(log(minutes))", None).exposure == pytest.approx(visits["minutes"])
    assert "taken as a log already" in posed(visits, "visits ~ offset(age)", None).rows.notes[0]


def test_an_exposure_may_be_written_as_a_time(visits):
    clock = visits["minutes"].map(lambda minutes: f"{minutes // 60:.0f}:{minutes % 60:02.0f}:00")
    assert posed(visits.assign(minutes=clock)).exposure == pytest.approx(visits["minutes"] / 60)
    with pytest.raises(study.InputError, match="could be minutes or hours"):
        posed(visits.assign(minutes=clock.str[:-3]))


def test_a_binary_response_may_be_words_and_rows_without_a_trial_are_left_out(visits):
    is_busy = visits["visits"] > 8
    words = posed(visits.assign(busy=np.where(is_busy, "yes", "no")), "busy ~ age", None, family="binomial")
    np.testing.assert_array_equal(words.response, is_busy)
    assert "busy is yes" in words.rows.notes[0]
    eggs = posed(
        visits.assign(eggs=np.arange(150) % 5, hatched=np.arange(150) % 5 // 2),
        "cbind(hatched, eggs - hatched) ~ 1",
        None,
        family="binomial",
    )
    assert eggs.rows.summary() == "30 where there is no trial"
    np.testing.assert_array_equal(eggs.trials, np.tile([1, 2, 3, 4], 30))


def test_the_family_says_whether_each_observation_has_an_effect_of_its_own(visits):
    table = visits.assign(watch=range(150))
    assert posed(table, family="poisson").in_words() == "Family poisson, with no observation-level effect."
    for data in (posed(table), posed(table, f"{FORMULA} + (1|watch)", family="poisson")):
        assert data.in_words() == "Family poisson_lognormal, with an observation-level effect."
        assert [group.name for group in data.groups] == ["nest"]


def test_only_a_redundant_covariate_is_left_out(visits):
    table = visits.assign(weeks=visits["age"] / 7, clock=1.7e9 + visits["brood_size"])
    data = posed(table, "visits ~ age + weeks + clock")
    assert (data.covariates.names, data.covariates.aliased) == (["Intercept", "age", "clock"], ["weeks"])


def test_an_outcome_counts_once_for_each_individual_and_may_be_written_once(visits):
    table = visits.assign(mass=visits["mass"].mask(visits["nest"].duplicated()))
    outcome = posed(table, outcome="mass ~ visits").outcome
    assert outcome.individual == "nest"
    np.testing.assert_array_equal(outcome.values, visits["mass"][::3])


def test_the_outcomes_covariates_join_the_model_of_the_rate(visits):
    data = posed(visits, outcome="mass ~ visits + habitat + brood_size")
    assert data.covariates.names == ["Intercept", "age", "habitat[meadow]", "brood_size"]
    assert "Added brood_size" in data.rows.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "visits ~ agee"}, "Did you mean 'age'"),
        ({"exposure": "mins"}, "Did you mean 'minutes'"),
        ({"formula": "mass ~ age"}, "Row 1: mass is 19.8. A rate is not a count"),
        ({"formula": "visits/minutes ~ age"}, "must be one column"),
        ({"formula": "visits ~ age + 1|nest"}, r"unexpected '\|'"),
        ({"formula": "visits ~ age habitat"}, "unexpected 'habitat'"),
        ({"formula": "visits ~ age) + (1|nest)"}, r"unexpected '\)'"),
        ({"formula": "visits ~ 2"}, "bare number"),
        ({"formula": "visits ~ (1|nest) + (age|nest)"}, "a random Intercept twice"),
        ({"formula": "visits ~ (0|nest)"}, "needs 1 or covariates"),
        ({"formula": "visits ~ (age + I(2*age)|nest)"}, "one determines another"),
        ({"formula": "~ age"}, "no response"),
        ({"formula": "cbind(visits, age) ~ 1"}, "needs the binomial family"),
        ({"family": "binomial"}, "takes no exposure"),
        ({"family": "binomial", "exposure": None}, r"visits is \d+. A binomial response is 0 or 1"),
        (
            {"formula": "cbind(visits, 3 - visits) ~ 1", "family": "binomial", "exposure": None},
            "neither can be negative",
        ),
        ({"formula": "I(visits > 5) ~ 1", "family": "binomial_logitnormal", "exposure": None}, "one trial to a row"),
        ({"family": "tweedie", "truncated": True}, "cannot be truncated"),
        ({"family": "tweedie", "zero_inflation": "~ 1"}, "Zero inflation is for counts"),
        ({"zero_inflation": "~ (1|nest)"}, "covariates alone"),
        ({"engine": "mle"}, "Did you mean 'ml'"),
        ({"engine": "ml", "samples": 500}, "only to a posterior"),
        ({"engine": "ml", "refractory": 0.3}, "only by its posterior"),
        ({"points": 7}, "only to --engine ml"),
        ({"formula": "visits ~ (age|nest)", "outcome": "mass ~ visits"}, "no random slopes"),
        ({"formula": "visits ~ open(age)"}, "Unknown function"),
        ({"formula": "visits ~ 0 + age"}, "needs an intercept"),
        ({"formula": "visits ~ log(age - 4)"}, "not a finite number"),
        ({"formula": "visits ~ nest * factor(mass)"}, "over 200 coefficients"),
        ({"formula": "visits ~ offset(log(minutes))"}, "exposure once"),
        ({"exposure": "visits"}, "is the response"),
        ({"family": "tweedy"}, "Did you mean 'tweedie'"),
        ({"family": "refractory"}, "Give --refractory"),
        ({"refractory": 30}, "share of the mean interval"),
        ({"family": "gamma"}, "Intervals take no exposure"),
        ({"priors": {"slope": 1}}, "Did you mean 'slope_sd'"),
        ({"outcome": "mass ~ brood_size"}, "needs visits once"),
        ({"outcome": "mass ~ I(visits/minutes)"}, "needs visits once"),
        ({"outcome": "log(mass) ~ visits"}, "outcome, add a column"),
        ({"outcome": "age ~ visits"}, "cannot also be in"),
        ({"outcome": "mass ~ visits + minutes"}, "minutes differs among the rows of nest N01"),
        ({"individual": "nest"}, "only where the count predicts"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(visits, tmp_path, options, message):
    with pytest.raises(study.InputError, match=message):
        study.fit_counts(visits, **{"formula": FORMULA, "exposure": "minutes", **options}, out=tmp_path / "fit")
    assert not (tmp_path / "fit").exists()


@pytest.mark.parametrize(
    ("column", "rows", "value", "message"),
    [
        ("visits", [4], -999, "Row 5: visits is -999"),
        ("minutes", [4], -1, "Row 5: minutes is -1"),
        ("age", [4], np.inf, "Row 5: age is inf"),
        ("age", slice(60), "?", r"Row 1: age is '\?'.*factor\(age\)"),
        ("visits", slice(None), 0, "nothing to fit"),
        ("nest", slice(None), "A", "nest has one level"),
        ("minutes", slice(None), 0, "No complete row is left: 150 where minutes is zero"),
    ],
)
def test_bad_values_are_refused_by_their_row(visits, column, rows, value, message):
    table = visits.astype(object)
    table.loc[rows, column] = value
    with pytest.raises(study.InputError, match=message):
        posed(table)
