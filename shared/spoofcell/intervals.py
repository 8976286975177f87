"""Intervals for success rates."""

import math

Z95 = 1.959963984540054


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval. Importing SciPy's costs more than a small run's scoring."""
    centre = (successes + Z95**2 / 2) / (trials + Z95**2)
    half = (
        Z95 * math.sqrt(successes * (trials - successes) / trials + Z95**2 / 4) / (trials + Z95**2)
    )
    return centre - half if successes else 0.0, centre + half if successes < trials else 1.0
