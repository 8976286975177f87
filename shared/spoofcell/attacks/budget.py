"""How far, and in what ways, an attacker can move reported positions.

`Budget.project` is the one place that enforces this, for every attack and for the referee.
"""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from spoofcell.errors import SpoofcellError
from spoofcell.network import Network
from spoofcell.schema import Record
from spoofcell.types import Array

MAX_EPSILON_M = 1e5
# Keeps a position inside its cell after it has been rounded to float32.
BORDER_MARGIN = 2e-6


class Limits(Record):
    """Physical limits of the spoofing equipment."""

    users: tuple[tuple[int, int], ...] | None = Field(None, min_length=1)
    """Only these [cell, user] pairs can be spoofed."""
    max_users: int | None = Field(None, ge=1)
    """At most this many users are spoofed in one report; the attack picks them."""
    shape: Literal["box", "radius"] = "box"
    """The budget bounds each coordinate, or each user's distance."""
    per_cell: bool = False
    """One spoofer per cell moves all its users alike."""
    inside_cell: bool = False
    """No user is reported outside their own cell."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.per_cell and self.max_users:
            raise ValueError("per_cell moves whole cells, so it cannot be used with max_users")
        return self


class Budget:
    """One or more values of ε, as `epsilon_m` [budgets, 1, 1, 1] to broadcast with shifts."""

    def __init__(
        self, network: Network, epsilon_m: float | Sequence[float], limits: Limits | None = None
    ) -> None:
        self.network, self.limits = network, limits or Limits()
        self.epsilon_m: Array = np.array(epsilon_m, np.float32).reshape(-1, 1, 1, 1)
        if not ((self.epsilon_m >= 0) & (self.epsilon_m <= MAX_EPSILON_M)).all():
            raise SpoofcellError(f"a budget must be between 0 and {MAX_EPSILON_M:g} m")
        self.movable = np.full((network.cells, network.users, 1), self.limits.users is None)
        for cell, user in self.limits.users or ():
            if not (0 <= cell < network.cells and 0 <= user < network.users):
                raise SpoofcellError(
                    f"limits.users names [{cell}, {user}], which is not in {network}"
                )
            self.movable[cell, user] = True

    def project(
        self, shifts_m: Array, positions_m: Array | None = None, epsilon_m: Array | None = None
    ) -> Array:
        """The allowed shifts [..., L, K, 2] near `shifts_m`.

        Staying inside the cell needs the true `positions_m`. `epsilon_m` replaces the budget's own.
        """
        epsilon = self.epsilon_m if epsilon_m is None else epsilon_m
        shifts = self.restrict(shifts_m)
        if self.limits.shape == "box":
            shifts = np.minimum(np.maximum(shifts, -epsilon), epsilon)
        else:
            shifts = shifts * (epsilon / np.maximum(_lengths(shifts), epsilon + 1e-30))
        return shifts if positions_m is None else self.confine(shifts, positions_m)

    def confine(self, shifts_m: Array, positions_m: Array) -> Array:
        """Shorten allowed shifts where they would leave the cell, if that is a limit."""
        if not self.limits.inside_cell:
            return shifts_m
        network = self.network
        half = network.cell_side_m * (0.5 - BORDER_MARGIN * network.grid)
        offsets = positions_m - network.centres_m
        low, high = np.minimum(-half - offsets, 0), np.maximum(half - offsets, 0)
        if self.limits.per_cell:
            low = low.max(axis=-2, keepdims=True, where=self.movable, initial=-np.inf)
            high = high.min(axis=-2, keepdims=True, where=self.movable, initial=np.inf)
        confined: Array = np.clip(shifts_m, low, high)
        return confined

    def apply(self, shifts_m: Array, positions_m: Array) -> Array:
        """The positions that are reported under these allowed shifts."""
        spoofed: Array = positions_m + self.confine(shifts_m, positions_m)
        return spoofed

    def direction(self, gradient: Array, *, free: bool = False) -> Array:
        """The allowed shift of size 1 that gains the most along `gradient`."""
        allowed = self.restrict(gradient, free=free)
        if self.limits.shape == "box":
            signs: Array = np.sign(allowed)
            return signs
        units: Array = allowed / (_lengths(allowed) + 1e-30)
        return units

    def random_directions(
        self, count: Sequence[int], rng: np.random.Generator, *, free: bool = False
    ) -> Array:
        """[*count, L, K, 2] allowed shifts of size 1: random signs, unless the limits forbid."""
        shape = (*count, *self.network.shape)
        if self.limits.shape == "radius":
            return self.direction(rng.standard_normal(shape, np.float32), free=free)
        return self.direction(rng.random(shape, np.float32) - np.float32(0.5 - 2**-25), free=free)

    def size(self, shifts_m: Array) -> Array:
        """[...]: the smallest ε that allows each shift."""
        sizes = np.abs(shifts_m) if self.limits.shape == "box" else _lengths(shifts_m)
        largest: Array = sizes.max(axis=(-3, -2, -1))
        return largest

    def axes(self) -> Array:
        """[axes, L, K, 2]: a unit step along each coordinate that a spoofer can move."""
        cells, users, _ = self.network.shape
        spoofers = 1 if self.limits.per_cell else users
        steps = np.eye(cells * spoofers * 2, dtype=np.float32).reshape(-1, cells, spoofers, 2)
        axes: Array = steps * self.movable
        return axes[axes.any(axis=(1, 2, 3))]

    def restrict(self, shifts: Array, *, free: bool = False) -> Array:
        """Apply the limits on who moves. With `free`, any number of users may."""
        limits = self.limits
        if limits.users:
            shifts = shifts * self.movable
        if limits.per_cell:
            members = np.maximum(self.movable.sum(axis=-2, keepdims=True), 1).astype(np.float32)
            shifts = shifts.sum(axis=-2, keepdims=True) / members * self.movable
        if limits.max_users and not free:
            lengths = _lengths(shifts)
            by_user = lengths.reshape(*shifts.shape[:-3], self.movable.size)
            order = np.argsort(-by_user, kind="stable")
            shifts = shifts * (order.argsort() < limits.max_users).reshape(lengths.shape)
        return shifts


def _lengths(shifts: Array) -> Array:
    lengths: Array = np.hypot(shifts[..., :1], shifts[..., 1:])
    return lengths
