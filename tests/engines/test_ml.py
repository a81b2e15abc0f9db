import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from numpyro import deterministic, factor, param, plate, sample
from scipy import optimize, signal, special, stats

from study import InputError, Model
from study.definition import Trouble


@pytest.mark.parametrize(
    ("name", "engine", "settings", "peer"),
    [
        ("logistic", "ml", {}, "glm"),
        ("trial", "ml", {}, "glmmTMB"),
        ("trial", "ml", {"points": 25}, "lme4_25_points"),
        ("growth", "reml", {}, "lme4_reml"),
        ("crossed", "ml", {}, "glmmTMB"),
        ("occupancy", "ml", {}, "unmarked"),
        ("series", "ml", {}, "glmmTMB"),
    ],
)
@pytest.mark.slow
def test_agrees_with_r_on_the_zoo(zoo, fitted, name, engine, settings, peer):
    integrate = ["u", "v"] if name == "crossed" else None
    method = Model(zoo.MODELS[name][1], engine, quantities=zoo.quantities(name), integrate=integrate)
    fit = fitted(method, zoo.data_sets(name), **settings)
    reference = pd.read_csv(zoo.HERE / "reference/maximum_likelihood.csv").query("model == @name and peer == @peer")
    for quantity, ours in fit.items():
        theirs = reference[reference["quantity"] == quantity]
        assert ours.converged.all()
        assert np.isfinite([ours.lower, ours.upper]).all()
        se = np.nan_to_num(ours.sd, nan=0.1)
        assert np.abs((ours.estimate - theirs["estimate"]) / se).max() < 0.01
        if theirs["se"].notna().all():
            np.testing.assert_allclose(ours.sd, theirs["se"], rtol=0.02)


@pytest.mark.slow
def test_quadrature_takes_over_in_the_data_sets_for_which_laplaces_approximation_is_poor(zoo, fitted):
    taus = np.array([2, 2, 0] * 6)
    sets = [
        zoo.simulate_trial(np.random.default_rng(n), clusters=200, size=2, tau=tau)[0] for n, tau in enumerate(taus)
    ]
    method = Model(zoo.trial, "ml", quantities=["tau"])
    ours, laplace, exact = (fitted(method, sets, points=points)["tau"] for points in (0, 1, 25))
    assert ours.converged.all()
    found = np.array(ours[:4])
    is_laplace, is_exact = (np.isclose(found, other[:4], equal_nan=True).all(0) for other in (laplace, exact))
    assert (is_laplace | is_exact).all() and is_exact[taus == 2].all() and is_laplace[taus == 0].any()
    large = ours.estimate[taus == 2]
    assert large.mean() == pytest.approx(2, abs=3 * large.std() / np.sqrt(len(large)))
    assert laplace.estimate[taus == 2].mean() < 1.7


@pytest.mark.slow
def test_small_binary_clusters_with_many_covariates_get_the_exact_profile_interval(fitted):
    def model(x, y):
        slopes, tau = sample("slopes", dist.Normal().expand([6])), sample("tau", dist.HalfNormal())
        with plate("clusters", 30):
            sample("y", dist.Bernoulli(logits=x @ slopes + sample("u", dist.Normal(0, tau))), obs=y)

    generator = np.random.default_rng(1)
    x = generator.normal(size=(12, 3, 30, 6))
    y = generator.binomial(1, stats.logistic.cdf(0.3 * x.sum(-1) + generator.normal(0, 1.5, (12, 1, 30))))
    sets = [{"x": own, "y": seen} for own, seen in zip(x, y, strict=True)]
    tau = fitted(Model(model, "ml", quantities=["tau"], integrate=["u"]), sets)["tau"]
    nodes = np.linspace(-8, 8, 401)
    weights = special.softmax(-(nodes**2) / 2)

    def profile(row, sd):
        def deviance(slopes):
            chances = special.expit((2 * y[row] - 1)[..., None] * ((x[row] @ slopes)[..., None] + sd * nodes))
            return -2 * np.log(chances.prod(0) @ weights).sum()

        return optimize.minimize(deviance, np.zeros(6)).fun

    rows = np.flatnonzero(tau.lower > 0)
    assert len(rows) >= 6
    for row in rows:
        rise = profile(row, tau.lower[row]) - profile(row, tau.estimate[row])
        assert rise == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.05)


def clustered(y):
    mean, tau, sigma = (
        sample("mean", dist.Normal()),
        sample("tau", dist.HalfNormal()),
        sample("sigma", dist.HalfNormal()),
    )
    deterministic("icc", tau**2 / (tau**2 + sigma**2))
    with plate("clusters", y.shape[1]):
        sample("y", dist.Normal(sample("u", dist.Normal(mean, tau)), sigma), obs=y)


def clusters(tau, count=2000):
    generator = np.random.default_rng(3)
    y = generator.normal(0, tau, (count, 1, 10)) + generator.normal(size=(count, 6, 10))
    return y, [{"y": each} for each in y]


@pytest.mark.parametrize("tau", [0, 0.3, 3])
def test_every_fit_has_an_interval_in_its_support_and_an_sd_is_covered(fitted, tau):
    y, sets = clusters(tau)
    fit = fitted(Model(clustered, "ml"), sets)
    for name, truth in {"tau": tau, "sigma": 1, "icc": tau**2 / (1 + tau**2)}.items():
        ours = fit[name]
        assert ours.converged.all()
        assert ((ours.lower >= 0) & (ours.lower <= ours.estimate) & (ours.estimate < ours.upper)).all()
        assert np.mean((ours.lower <= truth) & (truth <= ours.upper)) > 0.92
    assert fit["icc"].upper.max() < 1
    excess = y.mean(1).var(1) - y.var(1, ddof=1).mean(1) / 6
    np.testing.assert_allclose(fit["tau"].estimate ** 2, np.maximum(excess, 0), atol=1e-6)
    assert (fit["tau"].estimate[excess < -1e-3] == 0).all()


def test_latent_values_are_the_best_linear_predictions_with_their_errors(fitted):
    y, sets = clusters(3)
    fit = fitted(Model(clustered, "ml"), sets)
    mean, tau, sigma = (fit[name].estimate for name in ("mean", "tau", "sigma"))
    shrinkage = tau**2 / (tau**2 + sigma**2 / 6)
    np.testing.assert_allclose(fit["u[4]"].estimate, mean + shrinkage * (y[:, :, 4].mean(1) - mean), atol=1e-6)
    excess = fit["u[4]"].sd / np.sqrt(shrinkage * sigma**2 / 6)
    assert 1 < excess.min() < np.median(excess) < 1.02


@pytest.mark.slow
def test_reml_is_analysis_of_variance_and_its_t_interval_where_those_are_exact(fitted):
    y, sets = clusters(3, count=20)
    fit, means = fitted(Model(clustered, "reml", quantities=["mean", "tau"]), sets), y.mean(1)
    exact = stats.ttest_1samp(means, 0, axis=1).confidence_interval()
    np.testing.assert_allclose([fit["mean"].lower, fit["mean"].upper], exact, atol=1e-4)
    np.testing.assert_allclose(fit["tau"].estimate ** 2, means.var(1, ddof=1) - y.var(1, ddof=1).mean(1) / 6, rtol=1e-6)


def counts(x, y):
    a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
    deterministic("rate", jnp.exp(a))
    sample("y", dist.Poisson(jnp.exp(a + b * x)), obs=y)


@pytest.mark.slow
def test_covariates_may_be_on_any_scale_and_a_derived_quantity_gets_its_profile_interval(fitted):
    generator = np.random.default_rng(0)
    x = generator.normal(size=50)
    y = generator.poisson(np.exp(0.02 * x - 1))
    fit = fitted(Model(counts, "ml"), [{"x": each, "y": y} for each in (x, 1e4 * x, 2000 + x)])
    theirs = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit()
    for ours, exact in ((fit["b"].estimate, theirs.params[1]), (fit["b"].sd, theirs.bse[1])):
        np.testing.assert_allclose(ours * [1, 1e4, 1], exact, rtol=1e-4)

    def excess(a):
        held = sm.GLM(y, x, sm.families.Poisson(), offset=np.full(50, a)).fit()
        return 2 * (theirs.llf - held.llf) - stats.chi2.ppf(0.95, 1)

    limits = [optimize.brentq(excess, theirs.params[0], theirs.params[0] + reach) for reach in (-3, 3)]
    np.testing.assert_allclose([fit["rate"].lower[0], fit["rate"].upper[0]], np.exp(limits), rtol=2e-3)


def test_the_wald_interval_of_a_square_reaches_below_its_estimate(fitted):
    def squared(y):
        mean = sample("mean", dist.Normal())
        deterministic("square", mean**2)
        sample("y", dist.Normal(mean), obs=y)

    means = np.array([0.1, 0.3, 0.5, 0.52, 3])
    fit = fitted(Model(squared, "ml"), [{"y": np.full(100, mean)} for mean in means], intervals="wald")["square"]
    np.testing.assert_allclose(fit.lower, np.maximum(means**2 - stats.norm.ppf(0.975) * 0.2 * means, 0), atol=1e-6)


def test_counts_that_are_all_zero_give_a_rate_of_zero_and_no_coefficients(fitted):
    fit = fitted(Model(counts, "ml"), [{"x": np.linspace(-1, 1, 50), "y": np.zeros(50, int)}])
    assert np.isnan([fit["a"].estimate, fit["b"].estimate]).all()
    assert fit["a"].trouble == Trouble.INFINITE
    assert fit["rate"].estimate == fit["rate"].lower == 0
    assert fit["rate"].upper == pytest.approx(stats.chi2.ppf(0.95, 1) / 2 / 50, rel=0.01)


def test_only_what_separation_touches_is_lost(fitted):
    x, y = np.arange(50.0) % 2, np.arange(50) % 4 * (np.arange(50) % 2 == 0)
    fit = fitted(Model(counts, "ml"), [{"x": x, "y": y}])
    assert fit["b"].trouble == Trouble.INFINITE
    assert fit["a"].estimate == pytest.approx(np.log(y[::2].mean()))
    assert fit["a"].sd == pytest.approx(y.sum() ** -0.5, rel=1e-4)


@pytest.mark.parametrize("combine", [jnp.sum, jnp.prod])
def test_parameters_that_the_data_cannot_tell_apart_give_no_estimate(fitted, combine):
    def redundant(y):
        whole = deterministic("whole", combine(sample("parts", dist.Normal().expand([2]))))
        sample("y", dist.Normal(whole), obs=y)

    y = np.random.default_rng(0).normal(2, 1, (20, 25))
    fit = fitted(Model(redundant, "ml"), [{"y": each} for each in y])
    assert np.isnan(fit["parts[0]"].estimate).all()
    np.testing.assert_allclose([fit["whole"].estimate, fit["whole"].sd], [y.mean(1), [0.2] * 20], rtol=1e-4)


def test_the_higher_of_two_modes_is_found_and_equal_ones_are_pointed_out(fitted):
    def two_hills(tilt, y):
        place = sample("place", dist.Normal(0, 3))
        factor("tilt", tilt * jnp.tanh(place))
        sample("y", dist.Normal((place - 0.5) ** 2), obs=y)

    place = fitted(Model(two_hills, "ml"), [{"tilt": tilt, "y": np.full(30, 9.0)} for tilt in (5.0, 0.0)])["place"]
    assert place.estimate[0] == pytest.approx(3.5, abs=0.01)
    assert place.trouble.tolist() == [Trouble.NONE, Trouble.MODES]


@pytest.mark.slow
def test_a_param_is_estimated_and_a_sum_of_discrete_states_is_reported(fitted):
    def occupancy(seen):
        chance = param("chance", 0.5, constraint=dist.constraints.unit_interval)
        occupied = sample("occupied", dist.Bernoulli(chance).expand(seen.shape))
        deterministic("sites", occupied.sum())
        sample("seen", dist.Bernoulli(0.5 * occupied), obs=seen)

    fit = fitted(Model(occupancy, "ml"), [{"seen": (np.arange(200) < 60) * 1}])
    assert fit["chance"].estimate == pytest.approx(0.6)
    assert fit["sites"].estimate == pytest.approx(120, abs=1)
    assert 60 < fit["sites"].lower < 105 < 135 < fit["sites"].upper < 200


def pairs(y):
    sigma = sample("sigma", dist.HalfNormal(2))
    sample("y", dist.Normal(sample("u", dist.Normal().expand([y.shape[1]])), sigma), obs=y)


@pytest.mark.slow
def test_a_site_of_doubtful_role_is_asked_about(zoo, fitted):
    data = {"y": np.random.default_rng(0).normal(size=(3, 2, 500))[0] + np.random.default_rng(1).normal(size=500)}
    with pytest.raises(InputError, match=r"whether site 'u' is a random effect.*integrate=\['u'\].*integrate=\[\]"):
        Model(pairs, "ml", quantities=["sigma"]).vet(data, ["sigma"])
    Model(pairs, "ml").vet(data, ["sigma", "u"])
    with pytest.raises(InputError, match="whether site 'first'"):
        Model(zoo.series, "ml").vet(zoo.data_sets("series")[0], ["first"])
    sigma = fitted(Model(pairs, "ml", quantities=["sigma"], integrate=["u"]), [data])["sigma"]
    assert sigma.lower < 1 < sigma.upper < 1.15


def test_quadrature_is_refused_for_crossed_effects(zoo):
    method = Model(zoo.crossed, "ml", integrate=["u", "v"]).configure(priors={}, sampler={"points": 5})
    with pytest.raises(InputError, match="quadrature needs latent values in small independent groups"):
        method.vet(zoo.data_sets("crossed")[0], [])


def regression(through):
    def model(x, y):
        prior = dist.Uniform(-100, 100) if through == "bounds" else dist.Normal(0, 10)
        mean = x @ sample("b", prior.expand([3]))
        spread = deterministic("spread", jnp.exp(sample("log_spread", dist.Normal(0, 2))))
        if through == "factor":
            factor("y", dist.Normal(mean, spread).log_prob(y).sum())
        elif through == "gamma":
            sample("y", dist.Gamma(spread, spread / jnp.exp(mean)), obs=jnp.exp(y))
        else:
            sample("y", dist.Normal(mean, spread), obs=y)

    return model


@pytest.mark.slow
def test_reml_finds_its_fixed_effects_or_asks_for_them(fitted):
    generator = np.random.default_rng(0)
    x = np.c_[np.ones(12), generator.normal(size=(12, 2))]
    data, quantities = {"x": x, "y": x.sum(1) / 3 + generator.normal(0, 0.5, 12)}, ["b", "spread"]
    for through in ("factor", "bounds"):
        with pytest.raises(InputError, match=r"which of \['b'.* are fixed effects"):
            Model(regression(through), "reml", quantities=quantities).vet(data, [])
    with pytest.raises(InputError, match="'b' is bounded"):
        Model(regression("bounds"), "reml", quantities=quantities, fixed_effects=["b"]).vet(data, [])
    named = fitted(Model(regression("factor"), "reml", quantities=quantities, fixed_effects=["b"]), [data])
    assert named["spread"].estimate == pytest.approx(np.sqrt(sm.OLS(data["y"], x).fit().scale))

    means = sm.GLM(np.exp(data["y"]), x, sm.families.Gamma(sm.families.links.Log())).fit().mu

    def restricted(shape):
        return 1.5 * np.log(shape) - stats.gamma.logpdf(np.exp(data["y"]), shape, scale=means / shape).sum()

    shape = fitted(Model(regression("gamma"), "reml", quantities=quantities), [data])["spread"]
    assert shape.estimate == pytest.approx(optimize.minimize_scalar(restricted, bounds=(0.1, 100)).x, rel=1e-4)


@pytest.mark.slow
def test_a_centred_effect_has_its_interval_when_its_sd_is_zero(fitted):
    def centred(y, se):
        mean, tau = sample("mean", dist.Normal(0, 50)), sample("tau", dist.HalfNormal(1))
        sample("y", dist.Normal(sample("effect", dist.Normal(mean, tau).expand([10])), se), obs=y)

    y = np.random.default_rng(0).normal(20, 0.32, (200, 10))
    fit = fitted(Model(centred, "reml", quantities=["mean", "tau"]), [{"y": each, "se": 0.3} for each in y])
    variance = np.maximum(y.var(1, ddof=1), 0.09)
    assert fit["tau"].converged.all() and (fit["tau"].upper > 0.05).all()
    np.testing.assert_allclose(fit["tau"].estimate ** 2, variance - 0.09, atol=1e-5)
    np.testing.assert_allclose(fit["mean"].sd, np.sqrt(variance / 10), rtol=1e-3)


@pytest.mark.slow
def test_fits_are_seldom_lost_to_rounding_where_a_centred_effect_vanishes_inside_another(fitted):
    def nested(y):
        mean, (upper, lower, noise) = sample("mean", dist.Normal()), (sample(k, dist.HalfNormal()) for k in "uls")
        school = sample("school", dist.Normal(mean, upper).expand([12]))
        sample("y", dist.Normal(sample("class", dist.Normal(school, lower).expand([3, 12])), noise), obs=y)

    y = np.random.default_rng(0).normal(0.01, 0.0015, (200, 4, 3, 12))
    fit = fitted(Model(nested, "ml", quantities=list("uls")), [{"y": each} for each in y])
    is_ok = np.all([each.converged for each in fit.values()], axis=0)
    assert is_ok.mean() >= 0.98  # about 3 in 1,000 are lost and say so; which ones depends on the processor
    # In a balanced design, the variances of the three strata are their mean squares, pooled into order.
    squares = y.var(1, ddof=1).mean((1, 2)), 4 * y.mean(1).var(1, ddof=1).mean(1), 12 * y.mean((1, 2)).var(1)
    strata = np.array([optimize.isotonic_regression(each, weights=[108, 24, 12]).x for each in np.transpose(squares)])
    variances = np.diff(strata, prepend=0) / [1, 4, 12]
    np.testing.assert_allclose(np.transpose([fit[k].estimate[is_ok] for k in "slu"]) ** 2, variances[is_ok], atol=1e-9)


def test_a_maximum_on_a_cliff_is_reached_but_not_called_converged(fitted):
    def endpoint(y):
        sample("y", dist.Uniform(0, sample("end", dist.Uniform(0, 20)), validate_args=True), obs=y)

    y = np.random.default_rng(0).uniform(0, 5, 30)
    end = fitted(Model(endpoint, "ml"), [{"y": y}])["end"]
    assert end.estimate == pytest.approx(y.max(), rel=1e-4) and not end.converged


@pytest.mark.slow
def test_profile_limits_are_found_along_a_curved_valley(fitted):
    def gompertz(y):
        rate, slope = sample("rate", dist.Normal(0, 5)), sample("slope", dist.Uniform(-1, 1))
        deterministic("capacity", jnp.exp(rate / (1 - slope)))
        sample("y", dist.Normal(rate + slope * y[:-1], 0.3), obs=y[1:])

    def rise(y, capacity):
        design, centred = np.c_[np.ones(39), y[:-1]], y - np.log(capacity)
        return (sm.OLS(centred[1:], centred[:-1]).fit().ssr - sm.OLS(y[1:], design).fit().ssr) / 0.09

    series = 5 + signal.lfilter([0.3], [1, -0.6], np.random.default_rng(0).normal(size=(40, 40)))
    ours = fitted(Model(gompertz, "ml"), [{"y": y} for y in series])["capacity"]
    limits = [
        (y, end) for y, *ends in zip(series, ours.lower, ours.upper, strict=True) for end in ends if 0 < end < np.inf
    ]
    assert ours.converged.all() and len(limits) > 70
    np.testing.assert_allclose(np.sqrt([rise(*each) for each in limits]), 1.96, atol=0.03)
