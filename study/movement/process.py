"""The movement parameters, their priors, and the switching random walk that they define (equations 1 to 5).

The nine parameters have unbounded coordinates, stacked on a leading axis: the logits of γ₁, γ₂/γ₁, θ₁/2π + ½, θ₂/2π,
α₁₁, α₂₁ and (ρ + 1)/2, then log σx and log σy. Animals vary normally in these coordinates.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..io.arguments import Positive
from .plane import Matrix, Vector

PARAMETERS = ("gamma1", "gamma2", "theta1", "theta2", "alpha11", "alpha21", "rho", "sigma_x", "sigma_y")
BOUNDED, LOG_SIGMA = slice(0, 7), slice(7, 9)
"""The coordinates that are logits, and the others."""
VARIATION_UNITS = np.array([1, 1, 0.1, 0.25, 1, 1, 0.5, 0.5, 0.5])
"""The SD among animals of each coordinate when `variation` is 1."""
START = np.array([1.0, -1, 0, 0, 1.5, -1.5, 0, -0.5, -0.5])
"""Plausible coordinates, with σ in units of the typical step."""


@dataclass(frozen=True, kw_only=True)
class MovementPriors:
    """The shapes of the bounded parameters' beta priors, and the scales of the others' priors."""

    gamma1_a: Positive = 2.0
    gamma1_b: Positive = 1.5
    ratio_a: Positive = 1.0
    ratio_b: Positive = 1.0
    theta1_shape: Positive = 20.0
    theta2_shape: Positive = 10.0
    alpha11_a: Positive = 1.0
    alpha11_b: Positive = 1.0
    alpha21_a: Positive = 1.0
    alpha21_b: Positive = 1.0
    rho_shape: Positive = 1.0
    log_sigma_sd: Positive = 1.5
    log_psi_sd: Positive = 1.5
    variation_scale: Positive = 1.0

    @property
    def beta_shapes(self) -> np.ndarray:
        """(2, bounded coordinate)"""
        symmetric = self.theta1_shape, self.theta2_shape
        a = self.gamma1_a, self.ratio_a, *symmetric, self.alpha11_a, self.alpha21_a, self.rho_shape
        b = self.gamma1_b, self.ratio_b, *symmetric, self.alpha11_b, self.alpha21_b, self.rho_shape
        return np.array([a, b])


class Process(NamedTuple):
    """The parameters in the form that the recursions use."""

    transient: Vector
    """γ₁ (cos θ₁, sin θ₁)"""
    search: Vector
    """γ₂ (cos θ₂, sin θ₂)"""
    alpha11: Any
    alpha21: Any
    precision: tuple[Any, Any, Any]
    """The upper triangle of Σ⁻¹"""

    def turn(self, transient: Any) -> Matrix:
        """γT of the given state."""
        along = jnp.where(transient, self.transient.x, self.search.x)
        return Matrix.rotation(along, jnp.where(transient, self.transient.y, self.search.y))

    def entering(self, continues: Any) -> tuple[Any, Any]:
        """The probability of a transient step after a transient and after a search step; ½ where none `continues`."""
        return jnp.where(continues, self.alpha11, 0.5), jnp.where(continues, self.alpha21, 0.5)

    def misfit(self, transient: Any, step: Vector, previous: Vector) -> Any:
        """Minus the log density of a step in the given state, without the normalising constant."""
        residual = step - self.turn(transient) @ previous
        return residual.dot(Matrix.symmetric(*self.precision) @ residual) / 2


def parameters_at(coordinates: Any) -> dict[str, Any]:
    """The named parameters. NumPy in gives NumPy out."""
    exp = coordinates.__array_namespace__().exp
    gamma1, ratio, turn1, turn2, alpha11, alpha21, rho = 1 / (1 + exp(-coordinates[BOUNDED]))
    angles = 2 * np.pi * (turn1 - 0.5), 2 * np.pi * turn2
    values = gamma1, gamma1 * ratio, *angles, alpha11, alpha21, 2 * rho - 1, *exp(coordinates[LOG_SIGMA])
    return dict(zip(PARAMETERS, values, strict=True))


def coordinates_of(**named: Any) -> jax.Array:
    """The inverse of `parameters_at`."""
    turns = named["theta1"] / (2 * np.pi) + 0.5, named["theta2"] / (2 * np.pi)
    ratio = named["gamma2"] / named["gamma1"]
    bounded = jnp.array([named["gamma1"], ratio, *turns, named["alpha11"], named["alpha21"], (named["rho"] + 1) / 2])
    return jnp.concatenate([jax.scipy.special.logit(bounded), jnp.log(jnp.array([named["sigma_x"], named["sigma_y"]]))])


def process_at(coordinates: jax.Array) -> Process:
    named = parameters_at(coordinates)
    transient = Vector(jnp.cos(named["theta1"]), jnp.sin(named["theta1"])) * named["gamma1"]
    search = Vector(jnp.cos(named["theta2"]), jnp.sin(named["theta2"])) * named["gamma2"]
    sigma_x, sigma_y = named["sigma_x"], named["sigma_y"]
    covariance = Matrix.symmetric(sigma_x**2, named["rho"] * sigma_x * sigma_y, sigma_y**2)
    return Process(transient, search, named["alpha11"], named["alpha21"], covariance.inverse().upper)
