"""Wrapping other graphs so that they take metres and give milliwatts, and checking the result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from spoofcell.data.dataset import Dataset
from spoofcell.errors import SpoofcellError
from spoofcell.importing.sources import Source, in_cell_order
from spoofcell.models.builder import Builder
from spoofcell.models.model import INPUT, Model, ModelInfo
from spoofcell.models.plausible import require_plausible
from spoofcell.models.quality import power_error
from spoofcell.models.runtime import Runner
from spoofcell.network import Network
from spoofcell.radio.simulation import Simulation
from spoofcell.types import Array, Order, OutputUnit, Precoder, Scaling

CHECKED_DROPS = 60
# The other order must correlate this much better with the optimum to count as the right one.
CLEARLY_BETTER = 0.3


@dataclass(frozen=True)
class Conventions:
    """How a model reads positions and gives powers. What is None must be clear from the file."""

    order: Order | None = None
    scaling: Scaling | None = None
    output_unit: OutputUnit = "mw"
    precoder: Precoder | None = None


@dataclass(frozen=True)
class Imported:
    model: Model
    largest_difference_mw: float
    """Between the result and the original graphs."""
    median_error: float
    """Against the optimum, on a few simulated drops."""


@dataclass(frozen=True)
class _Adapter:
    """From positions to the flat inputs of the user's graphs."""

    network: Network
    order: Order
    mean_m: Array
    std_m: Array

    @property
    def places(self) -> Array:
        numbers = np.arange(self.network.coordinates).reshape(-1, 2)
        return (numbers if self.order == "pairs" else numbers.T).ravel()

    def __call__(self, positions_m: Array) -> Array:
        scores: Array = (positions_m.reshape(len(positions_m), -1) - self.mean_m) / self.std_m
        return scores[:, self.places]


def import_model(
    paths: Sequence[Path],
    network: Network,
    conventions: Conventions,
    statistics: Dataset | None = None,
) -> Imported:
    """One model from one file per cell, or from one file for all.

    A z-score uses the means and deviations in `statistics`, or else those of uniform drops.
    """
    if len(paths) not in (1, network.cells):
        raise SpoofcellError(
            f"give one file, or one for each of the {network.cells} cells, not {len(paths)}"
        )
    sources = [Source(path) for path in in_cell_order(paths)]
    adapter = _adapter(sources, network, conventions, statistics)
    precoder = conventions.precoder or _named_precoder(paths)
    simulation = Simulation(network, [precoder or "mmmse"])
    positions = simulation.draw(CHECKED_DROPS)
    unit = {"mw": 1.0, "w": 1000.0, "share": network.p_max_mw}[conventions.output_unit]
    outputs = [source.run(adapter(positions)) for source in sources]
    widths = [
        _width(s, out, network, len(sources)) for s, out in zip(sources, outputs, strict=True)
    ]

    def powers_of(outputs: Sequence[Array]) -> Array:
        parts = [
            out.reshape(len(out), -1, w)[..., : network.users]
            for out, w in zip(outputs, widths, strict=True)
        ]
        return np.asarray(unit * np.concatenate(parts, axis=1))

    info = ModelInfo(network=network, precoder=precoder, origin="imported")
    model = _wrap(sources, widths, adapter, unit, info)
    try:
        powers = Runner(model)(positions)
    except SpoofcellError as error:
        raise SpoofcellError(f"{error}; was it exported with a dynamic batch size?") from error
    require_plausible(model)
    difference = float(np.abs(powers - powers_of(outputs)).max())
    if not difference < 1e-3 * network.p_max_mw:
        raise SpoofcellError(
            f"the converted model differs from the original by {difference:.3g} mW"
        )
    optimum = simulation.run(positions).powers_mw(simulation.precoders[0])
    other = _Adapter(
        network, "pairs" if adapter.order != "pairs" else "x-then-y", adapter.mean_m, adapter.std_m
    )
    rival = powers_of([source.run(other(positions)) for source in sources])
    if _correlation(rival, optimum) > _correlation(powers, optimum) + CLEARLY_BETTER:
        raise SpoofcellError(
            f"with --order {adapter.order} the powers are "
            f"{power_error(powers, optimum):.0%} from the "
            f"optimum, and with --order {other.order} only {power_error(rival, optimum):.0%}"
        )
    return Imported(model, difference, power_error(powers, optimum))


def _adapter(
    sources: Sequence[Source], network: Network, given: Conventions, statistics: Dataset | None
) -> _Adapter:
    public = all(source.is_keras for source in sources)
    shown = {source.order(network) for source in sources}
    order = given.order or ("x-then-y" if public else shown.pop() if len(shown) == 1 else None)
    in_metres = all(source.input == INPUT for source in sources)
    scaling = given.scaling or ("z-score" if public or statistics else "raw" if in_metres else None)
    missing = ["--order (pairs: x, y of each user in turn; x-then-y: every x, then every y)"] * (
        not order
    )
    missing += ["--scaling (raw: metres; z-score: standardised)"] * (not scaling)
    if not order or not scaling:
        raise SpoofcellError(
            f"the file does not show how it reads positions; give {' and '.join(missing)}"
        )
    if scaling == "raw":
        return _Adapter(network, order, np.zeros(network.coordinates), np.ones(network.coordinates))
    if statistics:
        flat = statistics.positions_m.reshape(len(statistics), -1).astype(np.float64)
        if not (spread := flat.std(axis=0)).all():
            raise SpoofcellError("the drops given for the z-score do not vary in every coordinate")
        return _Adapter(network, order, flat.mean(axis=0), spread)
    centres = np.broadcast_to(network.centres_m, network.shape).ravel()
    return _Adapter(network, order, centres, np.full(network.coordinates, network.std_m))


def _width(source: Source, outputs: Array, network: Network, files: int) -> int:
    """Outputs per cell: K powers, or K and their sum."""
    cells, users, shape = (
        network.cells // files,
        network.users,
        [s for s in outputs.shape[1:] if s > 1],
    )
    for width in (users, users + 1):
        if shape in ([s for s in (cells, width) if s > 1], [cells * width]):
            per_cell = outputs.reshape(len(outputs), cells, width)
            if (
                width > users
                and not power_error(per_cell[..., :users].sum(-1), per_cell[..., -1]) < 0.2
            ):
                raise SpoofcellError(
                    f"{source.path} has {width} outputs a cell, and the last is not their sum"
                )
            return width
    hint = "; for one network per cell, give every cell's file" if files == 1 else ""
    raise SpoofcellError(
        f"{source.path} gives outputs of shape {list(outputs.shape[1:])}, not {users} powers for "
        f"each of {cells} cells{hint}"
    )


def _wrap(
    sources: Sequence[Source],
    widths: Sequence[int],
    adapter: _Adapter,
    unit: float,
    info: ModelInfo,
) -> Model:
    network, builder = adapter.network, Builder(adapter.network)
    op, cells = builder.op, []
    flat = op("Reshape", INPUT, [-1, network.coordinates])
    if adapter.mean_m.any():
        flat = op("Div", op("Sub", flat, adapter.mean_m), adapter.std_m)
    if adapter.order != "pairs":
        flat = op("Gather", flat, adapter.places, axis=1)
    for source, width in zip(sources, widths, strict=True):
        shaped = op("Cast", op("Reshape", flat, [-1, *source.shape]), to=source.element_type)
        outputs = op(
            "Cast", builder.include(source.proto, shaped, source.output), to=onnx.TensorProto.FLOAT
        )
        per_cell = op("Reshape", outputs, [-1, network.cells // len(sources), width])
        powers = (
            op("Slice", per_cell, [0], [network.users], [2]) if width > network.users else per_cell
        )
        cells.append(powers if unit == 1 else op("Mul", powers, unit))
    return builder.model(op("Concat", *cells, axis=1), info)


def _named_precoder(paths: Sequence[Path]) -> Precoder | None:
    """The public data set's files are named like `…_MMMSE_maxprod_cell_1`."""
    for precoder in ("mr", "rzf", "mmmse"):
        if all(re.search(f"_{precoder}_", path.name, re.IGNORECASE) for path in paths):
            return precoder
    return None


def _correlation(powers: Array, optimum: Array) -> float:
    """Of the ranks, so that a few wild outputs do not decide it."""
    ranks = [array.ravel().argsort(kind="stable").argsort() for array in (powers, optimum)]
    return float(np.ravel(np.corrcoef(np.stack(ranks)))[1])
