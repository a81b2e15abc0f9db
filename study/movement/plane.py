"""Vectors and 2 × 2 matrices written out by component, so that each operation runs across many lanes at once."""

from dataclasses import dataclass
from typing import Any, overload

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Vector:
    x: Any
    y: Any

    def __add__(self, other: Vector) -> Vector:
        return Vector(self.x + other.x, self.y + other.y)

    def __sub__(self, other: Vector) -> Vector:
        return Vector(self.x - other.x, self.y - other.y)

    def __mul__(self, factor: Any) -> Vector:
        return Vector(self.x * factor, self.y * factor)

    def dot(self, other: Vector) -> Any:
        return self.x * other.x + self.y * other.y

    def outer(self, other: Vector) -> Matrix:
        return Matrix(self.x * other.x, self.x * other.y, self.y * other.x, self.y * other.y)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Matrix:
    xx: Any
    xy: Any
    yx: Any
    yy: Any

    @staticmethod
    def symmetric(xx: Any, xy: Any, yy: Any) -> Matrix:
        return Matrix(xx, xy, xy, yy)

    @staticmethod
    def rotation(cosine: Any, sine: Any) -> Matrix:
        """Anticlockwise, and scaled by the length of (cosine, sine)."""
        return Matrix(cosine, -sine, sine, cosine)

    def __add__(self, other: Matrix) -> Matrix:
        return Matrix(self.xx + other.xx, self.xy + other.xy, self.yx + other.yx, self.yy + other.yy)

    def __sub__(self, other: Matrix) -> Matrix:
        return Matrix(self.xx - other.xx, self.xy - other.xy, self.yx - other.yx, self.yy - other.yy)

    def __mul__(self, factor: Any) -> Matrix:
        return Matrix(self.xx * factor, self.xy * factor, self.yx * factor, self.yy * factor)

    @overload
    def __matmul__(self, other: Vector) -> Vector: ...
    @overload
    def __matmul__(self, other: Matrix) -> Matrix: ...
    def __matmul__(self, other: Vector | Matrix) -> Vector | Matrix:
        if isinstance(other, Vector):
            return Vector(self.xx * other.x + self.xy * other.y, self.yx * other.x + self.yy * other.y)
        left, right = self @ Vector(other.xx, other.yx), self @ Vector(other.xy, other.yy)
        return Matrix(left.x, right.x, left.y, right.y)

    @property
    def T(self) -> Matrix:
        return Matrix(self.xx, self.yx, self.xy, self.yy)

    @property
    def upper(self) -> tuple[Any, Any, Any]:
        """All that a symmetric matrix holds."""
        return self.xx, self.xy, self.yy

    @property
    def determinant(self) -> Any:
        return self.xx * self.yy - self.xy * self.yx

    @property
    def adjugate(self) -> Matrix:
        return Matrix(self.yy, -self.xy, -self.yx, self.xx)

    def inverse(self) -> Matrix:
        return self.adjugate * (1 / self.determinant)

    def cholesky(self) -> Matrix:
        first = jnp.sqrt(self.xx)
        return Matrix(first, 0.0, self.xy / first, jnp.sqrt(self.determinant) / first)

    def inner(self, other: Matrix) -> Any:
        """The sum of the products of corresponding entries."""
        return self.xx * other.xx + self.xy * other.xy + self.yx * other.yx + self.yy * other.yy
