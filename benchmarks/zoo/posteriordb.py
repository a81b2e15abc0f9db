"""Nine posteriors of posteriordb (Magnusson et al.) in NumPyro, with discrete states left for the engines to sum."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import deterministic, factor, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.distributions import constraints


def flat(name, support, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def eight_schools_noncentered(y, sigma):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with plate("schools", len(y)):
        sample("y", dist.Normal(deterministic("theta", mu + tau * sample("z", dist.Normal())), sigma), obs=y)


def arK(y):
    alpha, beta = sample("alpha", dist.Normal(0, 10)), sample("beta", dist.Normal(0, 10).expand([5]))
    lagged = jnp.stack([y[5 - lag : -lag] for lag in range(1, 6)], axis=1)
    sample("y", dist.Normal(alpha + lagged @ beta, sample("sigma", dist.HalfCauchy(2.5))), obs=y[5:])


def garch11(y, sigma1):
    mu, alpha0 = flat("mu", constraints.real), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    beta1 = flat("beta1", constraints.interval(0, 1 - alpha1))

    def step(variance, seen):
        return alpha0 + alpha1 * (seen - mu) ** 2 + beta1 * variance, variance

    sample("y", dist.Normal(mu, jnp.sqrt(jax.lax.scan(step, sigma1**2, y)[1])), obs=y)


def arma11(y):
    mu, phi, theta = (sample(name, dist.Normal(0, sd)) for name, sd in (("mu", 10), ("phi", 2), ("theta", 2)))
    sigma = sample("sigma", dist.HalfCauchy(2.5))

    def step(before, seen):
        expected = mu + phi * before[0] + theta * before[1]
        sample("y", dist.Normal(expected, sigma), obs=seen)
        return (seen, seen - expected), None

    scan(step, (mu, 0.0), y)


def hmm_example(y):
    moves = jnp.stack([sample(name, dist.Dirichlet(jnp.ones(2))) for name in ("theta1", "theta2")])
    mu = flat("mu", constraints.positive_ordered_vector, (2,))
    factor("prior", dist.Normal(jnp.array([3, 10]), 1).log_prob(mu))

    def step(before, seen):
        state = sample("state", dist.Categorical(moves[before]))
        sample("y", dist.Normal(mu[state], 1), obs=seen)
        return state, None

    first = sample("first", dist.Bernoulli(0.5))
    sample("y_first", dist.Normal(mu[first], 1), obs=y[0])
    scan(step, first, y[1:])


def gp_pois_regr(x, k):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    covariance = alpha**2 * jnp.exp(-(((x[:, None] - x) / rho) ** 2) / 2) + 1e-10 * jnp.eye(len(x))
    f = deterministic("f", jnp.linalg.cholesky(covariance) @ sample("z", dist.Normal().expand([len(x)])))
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def low_dim_gauss_mix(y):
    mu, sigma = flat("mu", constraints.ordered_vector, (2,)), sample("sigma", dist.HalfNormal(2).expand([2]))
    factor("prior", dist.Normal(0, 2).log_prob(mu))
    second = 1 - sample("is_first", dist.Bernoulli(sample("theta", dist.Beta(5, 5))).expand([len(y)]))
    sample("y", dist.Normal(mu[second], sigma[second]), obs=y)


def kilpisjarvi(x, y, pmualpha, psalpha, pmubeta, psbeta):
    alpha, beta = sample("alpha", dist.Normal(pmualpha, psalpha)), sample("beta", dist.Normal(pmubeta, psbeta))
    sample("y", dist.Normal(alpha + beta * x, flat("sigma", constraints.positive)), obs=y)


def blr(X, y):
    beta = sample("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfNormal(10))), obs=y)


MODELS = [
    eight_schools_noncentered,
    arK,
    garch11,
    arma11,
    hmm_example,
    gp_pois_regr,
    low_dim_gauss_mix,
    kilpisjarvi,
    blr,
]
