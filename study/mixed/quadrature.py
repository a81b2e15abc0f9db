"""Integrals over one count's latent log rate.

For a Poisson count, each is Laplace's approximation, in 64 bits, times a correction found by quadrature. The
correction is written in distances from the mode, where nothing large cancels, so that 32 bits hold it to about
10^-5 at any count.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_LEAST_VARIANCE = 1e-24
_MOST_EXPONENT = 60.0  # keeps a 32-bit sum finite at absurd parameters
_NEGLIGIBLE = 8.0  # the fall in log density beyond which the trapezoid rule need not look

# A CPU overlaps the work on neighbouring elements only in short loops, so XLA's long fused ones are 3 times slower.
stage = jax.lax.optimization_barrier


class Mode(NamedTuple):
    """The peak of Poisson(count | exp z) × Normal(z | location, scale)."""

    peak: jax.Array
    narrowing: jax.Array
    """Laplace's approximation to the count's log probability, which is lme4's default, is peak - narrowing."""
    rate: jax.Array
    """exp z there."""
    width: jax.Array
    """The SD in z of the normal that has the same curvature."""


def log_gamma(x: Any) -> jax.Array:
    """For positive x, to 10^-10, by Stirling's series at x + 6. JAX's own is slower to compile and to run."""
    far = x + 6.0
    rising = x * (x + 1.0) * (x + 2.0) * (x + 3.0) * (x + 4.0) * (x + 5.0)
    square = 1 / far**2
    series = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / far
    return stage((far - 0.5) * jnp.log(far) - far + np.log(2 * np.pi) / 2 + series - jnp.log(rising))


def normal_nodes(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes and weights for the mean over a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum()


def _single(*arrays: Any) -> list[jax.Array]:
    return [jnp.asarray(array, jnp.float32) for array in arrays]


@jax.custom_jvp
def _mode_shift(count: jax.Array, location: jax.Array, variance: jax.Array) -> jax.Array:
    """The mode's distance d from `location`, which solves d + variance exp(location + d) = variance count."""
    pull, offset = stage(_single(variance * count, jnp.log(variance) + location))
    shift = stage(jnp.minimum(pull, jnp.log(jnp.maximum(offset + pull, 1)) - offset))  # Lambert's W, roughly
    for _ in range(2):  # Halley's method
        bend = jnp.exp(offset + shift)
        error = shift + bend - pull
        shift = stage(shift - error * (1 + bend) / ((1 + bend) ** 2 - error * bend / 2))
    return shift.astype(jnp.result_type(location, variance))


@_mode_shift.defjvp
def _mode_shift_jvp(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    (count, location, variance), (_, d_location, d_variance) = primals, tangents
    shift = _mode_shift(*primals)
    rate = jnp.exp(location + shift)
    return shift, ((count - rate) * d_variance - variance * rate * d_location) / (1 + variance * rate)


def find_mode(count: jax.Array, location: jax.Array, scale: jax.Array) -> Mode:
    variance = scale**2 + _LEAST_VARIANCE
    shift = _mode_shift(count, location, variance)
    rate = stage(jnp.exp(location + shift))
    peak = count * (location + shift) - rate - shift * (shift * (0.5 / variance)) - log_gamma(count + 1)
    rate, variance = stage(_single(rate, variance))
    narrowing = 1 + variance * rate
    return Mode(peak, *stage((jnp.log(narrowing) / 2, rate, jnp.sqrt(variance / narrowing))))


def _beyond_square(t: jax.Array, exp_t: jax.Array) -> jax.Array:
    """exp t - 1 - t - t²/2, without cancellation near zero."""
    series = t * t * t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))
    return jnp.where(jnp.abs(t) < 0.125, series, exp_t - 1 - t - t * t / 2)


def poisson_lognormal(count: jax.Array, location: jax.Array, scale: jax.Array, points: int) -> jax.Array:
    """Log probability of a count by adaptive Gauss-Hermite quadrature. One point is Laplace's approximation."""
    mode = find_mode(count, location, scale)
    if points == 1:
        return mode.peak - mode.narrowing
    nodes, weights = normal_nodes(points)
    shares = weights.tolist()
    total: Any = shares[points // 2] if points % 2 else 0.0
    for node, weight in zip(nodes[: points // 2].tolist(), shares, strict=False):  # mirrored pairs share an exp
        t = node * mode.width
        growth = stage(jnp.exp(t))
        left, right = stage((mode.rate * _beyond_square(t, growth), mode.rate * _beyond_square(-t, 1 / growth)))
        total += weight * (jnp.exp(-left) + jnp.exp(-right))
    return mode.peak + stage(jnp.log(stage(total)) - mode.narrowing)


def poisson_lognormal_with_outcome(
    count: jax.Array, location: jax.Array, scale: jax.Array, gap: jax.Array, slope: jax.Array, points: int
) -> jax.Array:
    """Log density of a count and of a standard normal residual, `gap` - `slope` × rate.

    A precise outcome makes the integrand skewed or bimodal, which defeats Gauss-Hermite quadrature. This is the
    trapezoid rule over an interval that is sure to hold all the mass.
    """
    mode = find_mode(count, location, scale)
    slope = slope * mode.rate
    joint = Joint(*stage(jnp.broadcast_arrays(*_single(mode.rate, mode.width, gap - slope, slope))))
    lower, upper, least_fall = stage(Joint(*jax.lax.stop_gradient(tuple(joint))).bracket())
    levels = np.linspace(0.5 / points, 1 - 0.5 / points, points, dtype=np.float32).reshape(-1, *[1] * lower.ndim)
    heights = jnp.minimum(least_fall - joint.fall(lower + (upper - lower) * levels), _MOST_EXPONENT)
    total = sum(stage(jnp.exp(stage(heights))))
    correction = jnp.log(stage(total) * (upper - lower) * (1 / (2 * np.pi * points))) - least_fall
    return mode.peak + stage(correction - mode.narrowing)


class Joint(NamedTuple):
    """The integrand of a count and an outcome, at x widths from the count's own mode."""

    rate: jax.Array
    width: jax.Array
    residual: jax.Array
    """At x = 0."""
    slope: jax.Array
    """Of the fitted outcome on the log rate, at x = 0."""

    def _parts(self, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The rate's relative growth, the fall in the count's log density, and that fall's derivative."""
        t = self.width * x
        rest = _beyond_square(t, jnp.exp(t))
        return t + t * t / 2 + rest, x * x / 2 + self.rate * rest, x + self.rate * self.width * (t * t / 2 + rest)

    def fall(self, x: jax.Array) -> jax.Array:
        growth, of_count, _ = self._parts(x)
        return of_count + (self.residual - self.slope * growth) ** 2 / 2

    def bracket(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The range of x outside which the integrand is negligible, and the fall near its peak."""
        residual, slope = jnp.where(self.slope < 0, -self.residual, self.residual), jnp.abs(self.slope) + 1e-20

        def where_residual_is(value: Any) -> jax.Array:
            return stage(jnp.log1p(jnp.maximum((residual - value) / slope, -1)) / self.width)

        sharpness = slope * self.width**2  # start as if the rate were normal
        x = stage(jnp.log1p(jnp.maximum(residual * sharpness / (1 + slope * sharpness), -0.9)) / self.width)
        for _ in range(2):  # Newton's method, never trusting less curvature than Gauss-Newton would
            growth, _, gradient = stage(self._parts(x))
            left, steepness = residual - slope * growth, slope * self.width * (1 + growth)
            curvature = (
                1 + self.rate * self.width**2 * growth + steepness * (steepness - self.width * jnp.minimum(left, 0))
            )
            x = stage(x - jnp.clip((gradient - steepness * left) / curvature, -1 / self.width, 1 / self.width))
        least_fall = stage(self.fall(x))

        # Neither factor alone may fall by more than the two together are allowed to.
        reach = stage(jnp.sqrt(2 * (least_fall + _NEGLIGIBLE)))

        def count_bound(x: jax.Array) -> jax.Array:
            _, fall, gradient = self._parts(x)
            return stage(x - (fall - least_fall - _NEGLIGIBLE) / gradient)  # convex, so this errs outwards

        lower = jnp.maximum(count_bound(-reach), where_residual_is(reach))
        return lower, jnp.minimum(count_bound(reach), where_residual_is(-reach)), least_fall


def integrate_log_rate(
    log_likelihood: Callable[[jax.Array], jax.Array],
    location: jax.Array,
    scale: jax.Array,
    count: jax.Array,
    exposure: jax.Array,
    points: int,
) -> jax.Array:
    """log ∫ exp(log_likelihood(z)) Normal(z | location, scale) dz, by adaptive Gauss-Hermite quadrature in 64 bits.

    The likelihood should roughly resemble that of a Poisson `count` of mean `exposure` × exp z, which places the
    nodes; a parabola through three trial values then corrects them. `log_likelihood` gets nodes on a leading axis.
    """

    def log_integrand(centre: jax.Array, width: jax.Array, nodes: np.ndarray) -> jax.Array:
        u = centre + width * nodes.reshape(-1, *[1] * centre.ndim)
        return stage(log_likelihood(location + scale * u) - u**2 / 2)

    count, typical, spread = jax.lax.stop_gradient((count, location + jnp.log(exposure), scale))
    shift = _mode_shift(count, typical, spread**2 + _LEAST_VARIANCE)
    centre, width = stage((shift / spread, jax.lax.rsqrt(1 + spread**2 * jnp.exp(typical + shift))))
    left, middle, right = jax.lax.stop_gradient(log_integrand(centre, width, np.array([-1.0, 0, 1])))
    curvature = jnp.clip(2 * middle - left - right, 0.05, 20)
    centre, width = stage((centre + width * (right - left) / (2 * curvature), width * jax.lax.rsqrt(curvature)))

    nodes, weights = normal_nodes(points)
    heights = log_integrand(centre, width, nodes)
    peak = jax.lax.stop_gradient(functools.reduce(jnp.maximum, heights))
    weights = weights * np.exp(nodes**2 / 2)
    terms = stage(jnp.exp(heights - peak))
    return peak + stage(jnp.log(width * sum(weight * term for weight, term in zip(weights, terms, strict=True))))


def interpolate(tables: jax.Array, row: Any, knot: jax.Array) -> jax.Array:
    """Cubic interpolation in rows of values at knots 0, 1, 2, ...; straight lines beyond the ends."""
    knots = tables.shape[1]
    inside = jnp.clip(knot, 0, knots - 1)
    nearest = jnp.clip(jnp.floor(inside), 1, knots - 3)
    t, index = inside - nearest, row * knots + nearest.astype(int)
    before, here, after, beyond = (tables.ravel().at[index + step].get(mode="clip") for step in (-1, 0, 1, 2))
    cubic = (t + 1) * (t - 2) * ((t - 1) * here - t * after) / 2 + t * (t - 1) * (
        (t + 1) * beyond - (t - 2) * before
    ) / 6
    return cubic + (knot - inside) * jnp.where(knot < 0, here - before, beyond - after)
