"""Every defence by name, and how a list of them is put around a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spoofcell.defences import graph, stream
from spoofcell.errors import SpoofcellError, unknown
from spoofcell.models.builder import Builder
from spoofcell.models.model import INPUT, OUTPUT, REQUESTED, Model
from spoofcell.network import Network
from spoofcell.types import Array


class Setting(NamedTuple):
    """The number after `=` in a defence such as `quantize=25`."""

    default: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Defence:
    """A transform `before` or `after` the allocator, a `monitor`, or `retrained` weights."""

    before: graph.Transform | None = None
    after: graph.Transform | None = None
    monitor: stream.Monitor | None = None
    retrained: bool = False
    setting: Setting | None = None
    detector: bool = False


DEFENCES: dict[str, Defence] = {
    "rescale": Defence(after=graph.rescale),
    "adversarial-training": Defence(retrained=True),
    "hardened": Defence(retrained=True),
    "denoise": Defence(before=graph.denoise),
    "randomize": Defence(before=graph.randomize, setting=Setting(30, 1e-3, 1e5)),
    "quantize": Defence(before=graph.quantize, setting=Setting(50, 1e-3, 1e5)),
    "prune": Defence(before=graph.prune, setting=Setting(0.1, 0, 1)),
    "subtract": Defence(monitor=stream.subtract),
    "geofence": Defence(monitor=stream.geofence, detector=True),
    "drift": Defence(monitor=stream.drift, setting=Setting(1e-6, 1e-30, 1e-2), detector=True),
}


class Chosen(NamedTuple):
    name: str
    defence: Defence
    setting: float


def choose(specs: Sequence[str]) -> list[Chosen]:
    """Parse defences such as `["rescale", "quantize=25+drift"]`. `none` stands for no defence."""
    chosen: list[Chosen] = []
    for spec in (part.strip() for entry in specs for part in entry.split("+")):
        name, given, text = spec.partition("=")
        if spec == "none":
            continue
        if name not in DEFENCES:
            raise SpoofcellError(unknown("defence", name, DEFENCES))
        if name in [earlier.name for earlier in chosen]:
            raise SpoofcellError(f"the defence {name} is named twice")
        chosen.append(Chosen(name, DEFENCES[name], _setting(name, text if given else None)))
    if sum(entry.defence.retrained for entry in chosen) > 1:
        raise SpoofcellError("only one defence can replace the model's weights")
    return chosen


def _setting(name: str, text: str | None) -> float:
    setting = DEFENCES[name].setting
    if text is None:
        return float(setting.default) if setting else 0.0
    if setting is None:
        raise SpoofcellError(f"the defence {name} takes no setting")
    try:
        if setting.lowest <= float(text) <= setting.highest:
            return float(text)
    except ValueError:
        pass
    raise SpoofcellError(f"{name} takes a number from {setting.lowest:g} to {setting.highest:g}")


def defend(model: Model, specs: Sequence[str], load: Callable[[str], bytes]) -> Model:
    """The model to serve. `load` gives shipped weights by name. Monitors go into its metadata."""
    chosen = choose(specs)
    for name in (entry.name for entry in chosen if entry.defence.retrained):
        if model.info.precoder not in ("mr", "mmmse") or model.content != load(
            f"m1-{model.info.precoder}.onnx"
        ):
            raise SpoofcellError(
                f"{name} swaps the weights of a built-in model; to harden your own, "
                "use `spoofcell train --adversarial-std`"
            )
        model = Model.from_bytes(load(f"{name}-{model.info.precoder}.onnx"))
    chosen = [entry for entry in chosen if not entry.defence.retrained]
    if not chosen:
        return model
    if model.info.defences:
        raise SpoofcellError("this model has defences already; add them to the plain model")
    bench, positions = graph.Workbench(Builder(model.network), load), INPUT
    for _, defence, setting in chosen:
        positions = defence.before(bench, positions, setting) if defence.before else positions
    powers = requested = bench.builder.include(model.proto(), positions, OUTPUT)
    for _, defence, setting in chosen:
        powers = defence.after(bench, powers, setting) if defence.after else powers
    names = tuple(
        f"{n}={setting!r}".replace("+", "") if d.setting else n for n, d, setting in chosen
    )
    details = {"defences": names, "core": (positions, requested), "noise": tuple(bench.noise)}
    others = {} if powers == requested else {REQUESTED: requested}
    return bench.builder.model(powers, model.info.model_copy(update=details), **others)


class Monitors:
    """The stream defences that a model's metadata names. Detectors see the reports as they came."""

    def __init__(self, specs: Sequence[str], network: Network) -> None:
        self._chosen = sorted(choose(specs), key=lambda entry: not entry.defence.detector)
        self._network = network
        self.detectors = [entry.name for entry in self._chosen if entry.defence.detector]

    def __call__(
        self, state: Mapping[str, stream.State], positions_m: Array
    ) -> tuple[dict[str, stream.State], Array, dict[str, Array]]:
        """The next state, the positions for the model, and each detector's alarms."""
        after, alarms = {}, {}
        for name, defence, setting in self._chosen:
            if defence.monitor:
                watched = defence.monitor(state.get(name, {}), positions_m, self._network, setting)
                after[name], positions_m, alarms[name] = watched
        return after, positions_m, alarms
