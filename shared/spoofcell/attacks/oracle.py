"""The target of query attacks: a victim that can only be asked, a limited number of times."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch

from spoofcell.attacks.goals import Goal
from spoofcell.attacks.target import Target
from spoofcell.errors import SpoofcellError
from spoofcell.types import Array


class Oracle(Target):
    """`ask` maps positions [n, L, K, 2] to powers [n, L, K], or to infeasible flags [n, L].

    `limit` applies to each of `reports` drops or, without `reports`, to all queries together.
    """

    def __init__(
        self,
        ask: Callable[[Array], Array],
        reveals: Literal["scores", "decisions"],
        goal: Goal,
        limit: int,
        reports: int | None = None,
    ) -> None:
        super().__init__()
        self._ask, self._goal, self._limit = ask, goal, limit
        self.reveals, self.has_threshold = reveals, goal.has_threshold
        self._spent = np.zeros(reports or 1, np.int64)

    @property
    def queries(self) -> int:
        return int(self._spent.sum())

    def _remaining(self, drops: Array, share: float) -> Array:
        left: Array = int(self._limit * share) - self._spent[self._accounts(drops)]
        return left

    def _margin(self, positions_m: Array, drops: Array) -> Array:
        if not len(drops):
            return np.zeros(0, np.float32)
        cost = np.bincount(self._accounts(drops), minlength=len(self._spent))
        if (self._spent + cost).max() > self._limit:
            raise SpoofcellError(f"the attack went past its limit of {self._limit:,} queries")
        self._spent += cost
        answer, cell = self._ask(positions_m), self._goal.cell
        self.progress(self._spent.max() / self._limit)
        if self.reveals == "decisions":
            return np.where(answer[:, cell], np.float32(1), np.float32(-1))
        powers = torch.tensor(answer if cell is None else answer[:, cell, None])
        return self._goal.margin(powers, drops).nan_to_num(100, 100, 100).numpy()

    def _accounts(self, drops: Array) -> Array:
        return drops if len(self._spent) > 1 else np.zeros_like(drops)
