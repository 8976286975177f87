"""Catching a model that runs, but is being fed or read in the wrong units."""

import numpy as np

from spoofcell.errors import SpoofcellError
from spoofcell.models.model import Model
from spoofcell.models.runtime import Runner
from spoofcell.network import total_mw

DROPS = 500


def require_plausible(model: Model) -> None:
    """Refuse a model whose cells, on ordinary drops, spend nothing like their power limit."""
    network = model.network
    powers = Runner(model)(network.draw(DROPS, np.random.default_rng(0)))
    totals = total_mw(powers)
    if not np.isfinite(totals).all():
        raise SpoofcellError(
            "the model's powers are not finite on ordinary drops; it probably expects z-scored "
            "positions (spoofcell import --scaling z-score)"
        )
    low, typical, high = np.percentile(totals / network.p_max_mw, [10, 50, 90])
    if (
        0.25 < typical < 1.5
        and high - low < 1.5
        and (powers < -0.01 * network.p_max_mw).mean() < 0.05
    ):
        return
    steady = high - low < 0.5 * abs(typical)
    if steady and 0.5e-3 < typical < 1.5e-3:
        cause = "its powers are probably in watts (spoofcell import --output-unit w)"
    elif steady and 0.5 < typical * network.p_max_mw < 1.5:
        cause = "its powers are probably shares of the limit (spoofcell import --output-unit share)"
    else:
        cause = (
            "it probably expects another scaling or order of the positions (spoofcell import "
            "--scaling, --order), or was trained for another power limit (--p-max-mw)"
        )
    raise SpoofcellError(
        f"the model's cells spend {low * network.p_max_mw:.4g} to {high * network.p_max_mw:.4g} mW "
        f"on ordinary drops, and the limit is {network.p_max_mw:g} mW; {cause}"
    )
