"""`Mixed` in a study, against statsmodels and closed forms."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import study
from study.engines import MaximumLikelihood
from study.engines.lanes import shapes_of
from study.mixed.model import drawn_at, reported_at, simulate
from study.mixed.variance import POPULATION

QUICK = MaximumLikelihood(starts=1, intervals="wald")


def growth(rng, slope=0.5):
    bird, age = np.arange(15).repeat(4), np.tile(np.arange(4.0), 15)
    sex = np.array(["male", "female"])[bird % 2]
    mass = 20 + slope * age + (sex == "male") + rng.normal(0, 1.5, 15)[bird] + rng.normal(size=60)
    mass[rng.random(60) < 0.15] = np.nan
    return {"mass": mass, "age": age, "sex": sex, "bird": bird}, {"age": slope, "group_sd[bird]": 1.5}


def test_a_study_with_text_and_missing_values_gives_statsmodels_fits(tmp_path, no_workers):
    def by_statsmodels(mass, age, sex, bird):
        rows = pd.DataFrame({"mass": mass, "age": age, "sex": sex, "bird": bird}).dropna()
        fit = smf.mixedlm("mass ~ age + sex", rows, groups="bird").fit(reml=False, method="powell")
        sds = {"group_sd[bird]": fit.cov_re.iloc[0, 0] ** 0.5, "sigma": fit.scale**0.5}
        return {**fit.fe_params.rename({"sex[T.male]": "sex[male]"}), **sds}

    methods = {"ours": study.Mixed("mass ~ age + sex + (1|bird)", engine=QUICK), "theirs": by_statsmodels}
    results = study.run(study.Study(growth, methods), replicates=6, out=tmp_path / "a.zarr", figures=[], quiet=True)
    rows = study.export(results)
    both = rows.pivot(index=["quantity", "replicate"], columns="method", values="estimate")
    assert (len(both), set(rows["status"])) == (30, {"ok"})
    np.testing.assert_allclose(both["ours"], both["theirs"], rtol=2e-3)
    tested = rows.query("method == 'ours'").dropna(subset="p_value")
    assert set(tested["quantity"]) == {"Intercept", "age", "sex[male]"}
    assert set(rows.query("quantity == 'group_sd[bird]'")["truth"]) == {1.5}


def test_gaps_change_no_shape_and_a_dataframe_or_a_grid_is_the_same_as_columns():
    method, (first, _), (second, _) = (
        study.Mixed("mass ~ age + (age|bird)"),
        *map(growth, map(np.random.default_rng, (0, 1))),
    )
    arguments = method.arguments(first)
    assert shapes_of(arguments) == shapes_of(method.arguments(second))
    grid = {"mass": first["mass"].reshape(15, 4), "age": np.arange(4.0)[None], "bird": np.arange(15)[:, None]}
    for other in ({"rows": pd.DataFrame(first)}, grid):
        jax.tree.map(np.testing.assert_array_equal, arguments, method.arguments(other))


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({"formula": "mass ~ agee"}, {}, "Did you mean 'age'"),
        ({"family": "poisson"}, {}, "A rate is not a count"),
        ({"quantities": ["repeatability_latent[nest]"]}, {}, r"repeatability_latent\[bird\]"),
        ({}, {"age": np.arange(60.0)[:, None]}, "one value for each row"),
        ({"formula": "mass ~ sigma"}, {"sigma": np.arange(60.0)}, "Rename that covariate"),
        ({"family": "gauss"}, {}, "Did you mean 'gaussian'"),
        ({"priors": {"slope": 1}}, {}, "Did you mean 'slope_sd'"),
    ],
)
def test_mistakes_are_named(options, changes, message):
    data = growth(np.random.default_rng(0))[0] | changes
    with pytest.raises(study.InputError, match=message):
        study.Mixed(**{"formula": "mass ~ age + (1|bird)", **options}).outline(data)


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("y", "gaussian", {}),
        ("y", "poisson", {}),
        ("y", "negative_binomial", {"zero_inflation": "~ 1"}),
        ("y", "binomial", {}),
        ("cbind(y, 6 - y)", "binomial_logitnormal", {}),
    ],
)
@pytest.mark.slow
def test_the_observed_repeatability_is_the_correlation_of_simulated_pairs(response, family, options):
    bird = np.arange(5000).repeat(2)
    data = study.Mixed(f"{response} ~ (1|bird)", family, **options).arguments({"y": bird % 2, "bird": bird})["data"]
    values = {"coefficients": [0.6], "root_0": [[0.7]], "sigma": 0.5, "zero_coefficients": [-1.0]}
    values = {name: jax.numpy.array(value) for name, value in values.items()}
    keys = jax.random.split(jax.random.key(0), 40)
    pairs = jax.jit(jax.vmap(lambda key: simulate(key, data, values)[0].response))(keys).reshape(-1, 2)
    reported = jax.jit(reported_at)(data, values)
    assert reported["repeatability_observed"][0] == pytest.approx(np.corrcoef(pairs.T)[0, 1], abs=0.01)


def test_a_covariate_of_few_sites_leaves_r2_less_sure_and_a_balanced_one_does_not():
    site, generator = np.arange(8).repeat(50), np.random.default_rng(0)

    def error_of_log(x):
        data = study.Mixed("y ~ x + (1|site)").arguments({"y": generator.normal(size=400), "x": x, "site": site})[
            "data"
        ]
        values = {"coefficients": jax.numpy.array([0, 1.0]), POPULATION: 1.0}
        return np.log(jax.jit(lambda: drawn_at(jax.random.key(0), data, values).partition.explained)())

    assert error_of_log(generator.normal(size=400)) == pytest.approx((2 / 400) ** 0.5, rel=0.2)
    assert error_of_log(generator.normal(size=8)[site]) > 0.25
    assert error_of_log(site % 2) == pytest.approx(0, abs=1e-6)
