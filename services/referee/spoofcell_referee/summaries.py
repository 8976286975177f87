"""Distributions, reduced to the few numbers that results keep."""

import numpy as np

from spoofcell.types import Array
from spoofcell_referee.results import Efficiency

PERCENTILES = (1, 5, 25, 50, 75, 95, 99)


def percentiles(values: Array) -> list[float]:
    finite = values[np.isfinite(values)]
    return [round(float(v), 2) for v in np.percentile(finite, PERCENTILES)] if finite.size else []


def efficiency(per_user: Array) -> Efficiency:
    return Efficiency(mean=float(per_user.mean()), p5=float(np.percentile(per_user, 5)))
