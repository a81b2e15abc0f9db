"""Further models as users write them, which between them use each part of NumPyro's modelling language.

Each has a function that makes its data. `benchmarks/validation/engine_posteriors.py --reference` fits them with
NumPyro's own MCMC, and writes reference/gallery.csv.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, factor, handlers, param, plate, sample
from numpyro.contrib.control_flow import cond, scan
from numpyro.distributions.transforms import OrderedTransform
from numpyro.infer.reparam import LocScaleReparam
from scipy.special import expit

MODELS = {}


def entry(make, quantities, integrate=None):
    """`integrate` is what the ml engine needs to be told."""

    def register(model):
        MODELS[model.__name__] = model, make(np.random.default_rng(11)), quantities.split(), integrate
        return model

    return register


def point_counts(rng, sites=60):
    forest = rng.normal(size=sites)
    return {"forest": forest, "y": rng.binomial(rng.poisson(np.exp(1.2 + 0.4 * forest)), 0.6, (4, sites))}


@entry(point_counts, "a b p")
def n_mixture(forest, y):
    a, b, p = sample("a", dist.Normal(0, 2)), sample("b", dist.Normal(0, 2)), sample("p", dist.Beta(2, 2))
    with plate("sites", len(forest), dim=-1):
        abundance = sample("abundance", dist.DiscreteUniform(0, 40), infer={"enumerate": "parallel"})
        factor("poisson", dist.Poisson(jnp.exp(a + b * forest)).log_prob(abundance))
        with plate("visits", len(y), dim=-2):
            sample("y", dist.Binomial(abundance, p), obs=y)


def capture_histories(rng, animals=120, years=6):
    first, year = rng.integers(years - 1, size=animals), np.arange(years)[:, None]
    alive = (year >= first) & (year < first + rng.geometric(0.25, animals))
    return {"seen": (alive & ((year == first) | (rng.random(alive.shape) < 0.6))).astype(int)}


@entry(capture_histories, "survival recapture")
def capture_recapture(seen):
    survival, recapture = sample("survival", dist.Uniform(0, 1)), sample("recapture", dist.Uniform(0, 1))

    def year(carry, now):
        is_marked, alive = carry
        with plate("animals", len(now), dim=-1), handlers.mask(mask=is_marked):
            chance = is_marked * survival * alive + (1 - is_marked)
            alive = sample("alive", dist.Bernoulli(dist.util.clamp_probs(chance)), infer={"enumerate": "parallel"})
            sample("seen", dist.Bernoulli(dist.util.clamp_probs(recapture * alive)), obs=now)
        return (is_marked | now.astype(bool), alive), None

    scan(year, (seen[0].astype(bool), jnp.ones(seen.shape[1], int)), seen[1:])


def answers(rng, people=150, items=6):
    logits = rng.uniform(0.8, 1.6, items) * (rng.normal(size=(people, 1)) - np.linspace(-1, 1, items))
    return {"y": rng.binomial(1, expit(logits))}


@entry(answers, "discrimination difficulty", ["ability"])
def item_response(y):
    with plate("items", y.shape[1]):
        discrimination = sample("discrimination", dist.LogNormal(0, 0.4))
        difficulty = sample("difficulty", dist.Normal(0, 2))
    ability = sample("ability", dist.Normal(0, 1), sample_shape=(len(y), 1))
    sample("y", dist.Bernoulli(logits=discrimination * (ability - difficulty)).to_event(2), obs=y)


def lifetimes(rng, litters=40, size=5):
    litter, dose = np.repeat(np.arange(litters), size), rng.normal(size=litters * size)
    time = (rng.exponential(size=dose.size) / (rng.gamma(3, 1 / 3, litters)[litter] * np.exp(0.5 * dose))) ** (1 / 1.4)
    return {
        "litter": litter,
        "litters": np.arange(litters),
        "dose": dose,
        "time": time.clip(0, 1.5),
        "died": time < 1.5,
    }


@entry(lifetimes, "a b shape variance")
def frailty(litter, litters, dose, time, died):
    a, b, shape = sample("a", dist.Normal(0, 2)), sample("b", dist.Normal(0, 2)), sample("shape", dist.Gamma(2, 1))
    variance = sample("variance", dist.Gamma(4, 10))
    with plate("litters", len(litters)):
        weakness = sample("weakness", dist.Gamma(1 / variance, 1 / variance))
    scale = (weakness[litter] * jnp.exp(a + b * dose)) ** (-1 / shape)
    with handlers.mask(mask=died):
        sample("time", dist.Weibull(scale, shape), obs=time)
    factor("censored", jnp.where(died, 0, -((time / scale) ** shape)))


def curve(rng, size=80, knots=14):
    x = np.sort(rng.uniform(0, 1, size))
    basis = np.maximum(1 - np.abs(x[:, None] * (knots - 1) - np.arange(knots)), 0)
    return {"basis": basis, "y": np.sin(6 * x) + rng.normal(0, 0.3, size)}


@entry(curve, "smoothness sigma middle", ["steps"])
def spline(basis, y):
    smoothness, sigma = sample("smoothness", dist.HalfNormal(1)), sample("sigma", dist.Exponential(1))
    steps = sample("steps", dist.Normal(0, 1).expand([basis.shape[1] - 1]).to_event(1))
    heights = sample("level", dist.Normal(0, 2)) + jnp.append(0, smoothness * steps.cumsum())
    deterministic("middle", heights[7])
    sample("y", dist.Normal(basis @ heights, sigma), obs=y)


@entry(lambda rng: {"y": rng.normal(np.array([-2, 0.5, 4])[rng.integers(3, size=240)], 0.7)}, "weights means sigma")
def mixture(y):
    weights, sigma = sample("weights", dist.Dirichlet(jnp.ones(3))), sample("sigma", dist.LogNormal(0, 1))
    means = sample("means", dist.TransformedDistribution(dist.Normal(0, 3).expand([3]), OrderedTransform()))
    with plate("rows", len(y)):
        component = sample("component", dist.Categorical(weights), infer={"enumerate": "parallel"})
        sample("y", dist.Normal(means[component], sigma), obs=y)


def daily_returns(rng, days=150):
    return {"returns": rng.standard_t(8, days) * np.exp(rng.normal(0, 0.15, days).cumsum())}


@entry(daily_returns, "sigma")
def volatility(returns):
    sigma = sample("sigma", dist.Gamma(6, 40))
    log_scale = sample("log_scale", dist.GaussianRandomWalk(sigma, len(returns)))
    sample("returns", dist.StudentT(8, 0, jnp.exp(log_scale)), obs=returns)


def slopes(rng, groups=25, size=8):
    group, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    own = rng.multivariate_normal([1, 0.3], [[0.25, 0.06], [0.06, 0.09]], groups)[group]
    return {"group": group, "groups": np.arange(groups), "x": x, "y": rng.poisson(np.exp(own[:, 0] + own[:, 1] * x))}


@entry(slopes, "beta tau correlation", ["z"])
def varying_slopes(group, groups, x, y):
    beta, tau = sample("beta", dist.Normal(0, 2).expand([2])), sample("tau", dist.HalfCauchy(1).expand([2]))
    root = sample("root", dist.LKJCholesky(2, 2.0))
    own = beta[:, None] + tau[:, None] * root @ sample("z", dist.Normal().expand([2, len(groups)]))
    deterministic("correlation", root[1, 0])
    sample("y", dist.Poisson(jnp.exp(own[0, group] + own[1, group] * x)), obs=y)


def ratings(rng, size=150):
    x = rng.normal(size=size)
    return {"x": x, "y": np.digitize(x + rng.logistic(size=size), [-1, 0, 1.5])}


@entry(ratings, "b cuts")
def ordinal(x, y):
    b = sample("b", dist.Normal(0, 2))
    cuts = sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (3,)))
    sample("y", dist.OrderedLogistic(b * x, cuts), obs=y)


def pupils(rng, schools=12, classes=48, size=288):
    school, room = np.arange(classes) % schools, np.sort(np.arange(size) % classes)
    means = rng.normal(rng.normal(2, 1.2, schools)[school], 0.9)
    return {"schools": np.arange(schools), "school": school, "room": room, "y": rng.normal(means[room], 1)}


@entry(pupils, "mean between within sigma", ["of_school_decentered"])
def nested(schools, school, room, y):
    mean, between = sample("mean", dist.Normal(0, 5)), sample("between", dist.HalfNormal(2))
    within, sigma = sample("within", dist.HalfNormal(2)), sample("sigma", dist.HalfNormal(2))
    with plate("schools", len(schools)), handlers.reparam(config={"of_school": LocScaleReparam(0)}):
        of_school = sample("of_school", dist.Normal(mean, between))
    of_room = sample("of_room", dist.Normal(of_school[school], within))
    sample("y", dist.Normal(of_room[room], sigma), obs=y)


def surveys(rng, sites=80, years=5):
    occupied = [rng.random(sites) < 0.5]
    for _ in range(years):
        occupied.append(rng.random(sites) < np.where(occupied[-1], 0.8, 0.2))
    return {"detections": rng.binomial(3, 0.5 * np.array(occupied[1:]))}


@entry(surveys, "staying arriving p")
def dynamic_occupancy(detections):
    staying, arriving, p = (sample(name, dist.Beta(1, 1)) for name in ("staying", "arriving", "p"))

    def year(carry, seen):
        is_first, before = carry
        with plate("sites", len(seen)):
            chance = jnp.where(is_first, 0.5, jnp.where(before == 1, staying, arriving))
            occupied = sample("occupied", dist.Bernoulli(chance), infer={"enumerate": "parallel"})
            sample("seen", dist.Binomial(3, occupied * p), obs=seen)
        return (False, occupied), None

    scan(year, (True, jnp.zeros(detections.shape[1], int)), detections)


def community(rng, species=12, sites=40):
    occupied = rng.binomial(1, expit(rng.normal(0, 1, (species, 1))), (species, sites))
    return {"detections": rng.binomial(3, 0.5 * occupied)}


@entry(community, "mean tau p")
def community_occupancy(detections):
    mean, tau, p = sample("mean", dist.Normal(0, 2)), sample("tau", dist.HalfNormal(1.5)), sample("p", dist.Beta(1, 1))
    with plate("species", len(detections), dim=-2):
        odds = sample("odds", dist.Normal(mean, tau))
        with plate("sites", detections.shape[1], dim=-1):
            occupied = sample("occupied", dist.Bernoulli(logits=odds), infer={"enumerate": "parallel"})
            sample("seen", dist.Binomial(3, occupied * p), obs=detections)


def weighed(rng, size=60):
    x = rng.normal(size=size)
    y = np.abs(rng.normal(1 + 0.3 * x, 0.8))
    return {
        "x": np.where(np.arange(size) % 6, x, np.nan),
        "y": y,
        "weight": rng.uniform(0.5, 2, size),
        "flag": np.array(1),
    }


@entry(weighed, "a b sigma share smaller", ["x_unobserved"])
def assorted(x, y, weight, flag):
    """Imputation, truncation, weights, a param, cond, and a support that depends on a parameter."""
    a, sigma = sample("a", dist.Normal(0, param("spread", 2.0))), sample("sigma", dist.TruncatedNormal(1, 1, low=0.1))
    b = cond(flag > 0, lambda _: sample("b", dist.Normal(0, 1)), lambda _: sample("b", dist.Normal(5, 1)), None)
    share = sample("share", dist.Beta(2, 2))
    smaller = sample("smaller", dist.Uniform(0, share))
    sample("tallies", dist.Binomial(30, jnp.array([share, smaller])), obs=jnp.array([18, 9]))
    is_known = ~jnp.isnan(x)
    x = jnp.where(is_known, x, sample("x_unobserved", dist.Normal(0, 1).expand([len(y)])))
    with handlers.scale(scale=weight):
        sample("y", dist.TruncatedNormal(a + b * x, sigma, low=0), obs=y)


@entry(lambda rng: {"y": rng.normal(0, 0.5, 40).cumsum() + rng.normal(size=40)}, "sigma")
def walk(y):
    sigma = sample("sigma", dist.HalfNormal(2))

    def step(previous, seen):
        x = sample("x", dist.Normal(previous, 0.5))
        sample("y", dist.Normal(x, sigma), obs=seen)
        return x, None

    scan(step, 0.0, y)
