"""Five models that were written from the manual alone, after the engines were tuned. `size` scales their data."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import deterministic, plate, sample
from numpyro.contrib.control_flow import scan
from scipy.special import expit


def simulate_nbglmm(rng, size=1):
    G, n = 25 * size, 200 * size  # random, unequal group sizes; rows in no order
    g = rng.permutation(np.r_[np.arange(G), rng.choice(G, n - G, p=rng.dirichlet(np.ones(G)))])
    x, t = rng.normal(size=n), rng.uniform(0.5, 3, n)
    mu = t * np.exp(0.5 + 0.4 * x + rng.normal(0, 0.6, G)[g])
    return {"y": rng.negative_binomial(2, 2 / (2 + mu)), "x": x, "t": t, "g": g, "groups": np.arange(G)}, {
        "a": 0.5,
        "b": 0.4,
        "tau": 0.6,
        "phi": 2.0,
    }


def nbglmm(y, x, t, g, groups):
    a, b = sample("a", dist.Normal(0, 3)), sample("b", dist.Normal(0, 3))
    tau, phi = sample("tau", dist.HalfNormal(1)), sample("phi", dist.Gamma(2, 0.3))
    with plate("G", groups.shape[0]):
        u = sample("u", dist.Normal(0, tau))
    sample("y", dist.NegativeBinomial2(jnp.exp(a + b * x + u[g] + jnp.log(t)), phi), obs=y)


def simulate_nested(rng, size=1):
    S, C, n = 24 * size, 80 * size, 400 * size  # pupils in classes in schools, all unequal
    school = np.sort(np.r_[np.arange(S), rng.integers(S, size=C - S)])
    cls = np.repeat(np.arange(C), 1 + rng.multinomial(n - C, rng.dirichlet(np.ones(C) * 2)))
    x, w = rng.normal(size=n), np.arange(S) % 2 * 1.0
    y = 10 + 0.5 * x + (w + rng.normal(0, 1, S))[school[cls]] + rng.normal(0, 0.6, C)[cls] + rng.normal(0, 1.5, n)
    return {"y": y, "x": x, "w": w, "cls": cls, "school": school}, {
        "a": 10.0,
        "b": 0.5,
        "c": 1.0,
        "s_school": 1.0,
        "s_class": 0.6,
        "sigma": 1.5,
        "icc": 1 / 3.61,
    }


def nested(y, x, w, cls, school):
    a, b, c = sample("a", dist.Normal(0, 20)), sample("b", dist.Normal(0, 5)), sample("c", dist.Normal(0, 5))
    s1, s2, s = (
        sample("s_school", dist.HalfNormal(2)),
        sample("s_class", dist.HalfNormal(2)),
        sample("sigma", dist.HalfNormal(3)),
    )
    u = sample("u", dist.Normal(a + c * w, s1))
    v = sample("v", dist.Normal(u[school], s2))
    deterministic("icc", s1**2 / (s1**2 + s2**2 + s**2))
    sample("y", dist.Normal(v[cls] + b * x, s), obs=y)


def simulate_crossed(rng, size=1):
    S, K = 20 * size, 10
    g, item = np.repeat(np.arange(S), K), np.tile(np.arange(K), S)
    x = rng.normal(size=S * K)
    u = rng.multivariate_normal([0, 0], [[0.64, 0.12], [0.12, 0.25]], S)
    p = expit(-0.3 + u[g, 0] + (0.7 + u[g, 1]) * x + rng.normal(0, 0.5, K)[item])
    return {"y": rng.binomial(8, p), "x": x, "g": g, "item": item, "subjects": np.arange(S), "items": np.arange(K)}, {
        "a": -0.3,
        "b": 0.7,
        "s": np.array([0.8, 0.5]),
        "rho": 0.3,
        "s_item": 0.5,
    }


def crossed(y, x, g, item, subjects, items):
    a, b = sample("a", dist.Normal(0, 3)), sample("b", dist.Normal(0, 3))
    s, si = sample("s", dist.HalfNormal(1).expand([2])), sample("s_item", dist.HalfNormal(1))
    L = sample("L", dist.LKJCholesky(2, 2.0))
    deterministic("rho", L[1, 0])
    with plate("S", subjects.shape[0]):
        u = sample("u", dist.MultivariateNormal(jnp.zeros(2), scale_tril=s[:, None] * L))
    with plate("I", items.shape[0]):
        z = sample("z", dist.Normal(0, 1))
    sample("y", dist.Binomial(8, logits=a + u[g, 0] + (b + u[g, 1]) * x + si * z[item]), obs=y)


def simulate_dynocc(rng, size=1):
    N, T, J = 60 * size, 6, 3  # dynamic occupancy: a hidden Markov model with missed visits
    z = np.zeros((T, N), int)
    z[0] = rng.random(N) < 0.5
    for t in range(1, T):
        z[t] = rng.random(N) < np.where(z[t - 1], 0.75, 0.2)
    x, seen = rng.normal(size=(T, N)), rng.random((T, N)) > 0.15
    return {"y": rng.binomial(J, z * expit(-0.2 + 0.6 * x)) * seen, "x": x, "seen": seen}, {
        "psi": 0.5,
        "col": 0.2,
        "ext": 0.25,
        "a": -0.2,
        "b": 0.6,
        "eq": 0.2 / 0.45,
    }


def dynocc(y, x, seen):
    psi, col, ext = (sample(k, dist.Beta(1, 1)) for k in ("psi", "col", "ext"))
    a, b = sample("a", dist.Normal(0, 2)), sample("b", dist.Normal(0, 2))
    deterministic("eq", col / (col + ext))

    def step(prob, d):
        yt, xt, st = d
        z = sample("z", dist.Bernoulli(prob))
        with numpyro.handlers.mask(mask=st):
            sample("y", dist.Binomial(3, probs=z * jax.nn.sigmoid(a + b * xt)), obs=yt)
        return jnp.where(z == 1, 1 - ext, col), None

    scan(step, jnp.full(y.shape[1], psi), (y, x, seen))


def simulate_growth(rng, size=1):
    N, t = 15 * size, np.linspace(100, 1600, 8)  # logistic growth in raw units, with missed visits
    A = rng.normal(190, 30, N)
    y = A[:, None] / (1 + np.exp(-(t - 720) / 340)) + rng.normal(0, 8, (N, 8))
    seen = rng.random((N, 8)) > 0.2
    return {"y": np.where(seen, y, 0.0), "t": t, "seen": seen}, {
        "asym": 190.0,
        "mid": 720.0,
        "scal": 340.0,
        "tau": 30.0,
        "sigma": 8.0,
    }


def growth(y, t, seen):
    asym, mid = sample("asym", dist.Normal(200, 100)), sample("mid", dist.Normal(700, 300))
    scal = sample("scal", dist.LogNormal(6, 1))
    tau, sigma = sample("tau", dist.HalfNormal(50)), sample("sigma", dist.HalfNormal(20))
    with plate("trees", y.shape[0]):
        A = sample("A", dist.Normal(asym, tau))
    sample("y", dist.Normal(A[:, None] * jax.nn.sigmoid((t - mid) / scal), sigma).mask(seen), obs=y)


# Each has its simulator, model, quantities and the sites to integrate out.
CASES = {
    "nbglmm": (simulate_nbglmm, nbglmm, ["a", "b", "tau", "phi"], None),
    "nested": (simulate_nested, nested, ["a", "b", "c", "s_school", "s_class", "sigma", "icc"], None),
    "crossed": (simulate_crossed, crossed, ["a", "b", "s", "rho", "s_item"], ["z"]),
    "dynocc": (simulate_dynocc, dynocc, ["psi", "col", "ext", "a", "b", "eq"], None),
    "growth": (simulate_growth, growth, ["asym", "mid", "scal", "tau", "sigma"], None),
}
