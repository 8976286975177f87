"""One cell's total power, as affine maps between ELU and ReLU activations.

The maps are read off by feeding unit vectors through the graph, so any arrangement of affine
operators will do, whichever exporter wrote it.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch

from spoofcell.defences.catalogue import choose
from spoofcell.errors import UnsupportedOperator
from spoofcell.models.graph import Graph, Step
from spoofcell.models.model import Model
from spoofcell.types import Array

ACTIVATIONS = {"Elu": 1.0, "LeakyRelu": 0.01, "Relu": 0.0}
"""Each with the default of its attribute `alpha`."""
AFFINE_IN_ALL = {"Add", "Concat", "Sub", "Sum"}
AFFINE_IN_ONE = {"Gemm", "MatMul", "Mul"}
AFFINE_IN_FIRST = {
    *("BatchNormalization", "Cast", "Div", "Dropout", "Expand", "Flatten", "Gather", "Identity"),
    *("LinearRegressor", "Neg", "ReduceMean", "ReduceSum", "Reshape", "Scaler", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
}
MAX_UNITS = 8192


class Layer(NamedTuple):
    """activation(Σ source·weight + bias). Source 0 is the positions; source i is layer i − 1."""

    weights: dict[int, Array]
    bias: Array
    activation: str | None
    alpha: float


def read_layers(model: Model, cell: int) -> list[Layer]:
    """The last layer has no activation and one output: the cell's total in mW."""
    if any(_changes_input(name) for name in model.info.defences):
        raise UnsupportedOperator(
            "certificates do not cover defences that depend on earlier reports"
        )
    graph = Graph(model, cell, dtype=torch.float64)
    depends = _dependencies(graph)
    steps = [step for step in graph.steps if step.operator in ACTIVATIONS]
    single = graph.trace(torch.zeros((1, *model.network.shape), dtype=torch.float64))
    widths = [model.network.coordinates, *(single[step.outputs[0]].numel() for step in steps)]
    if sum(widths) > MAX_UNITS:
        raise UnsupportedOperator(f"certificates cover networks of up to {MAX_UNITS:,} units")
    # Row 0 is all zeros, and each other row sets one position or one activation to 1.
    probes = torch.eye(sum(widths) + 1, dtype=torch.float64)[:, 1:].split(widths, dim=1)
    count, sources = len(probes[0]), iter(probes)
    values = graph.constants | {graph.input: next(sources).reshape(count, *model.network.shape)}
    layers = []
    for step in graph.steps:
        if step.operator not in ACTIVATIONS:
            step.run(values)
            continue
        before = values[step.inputs[0]]
        values[step.outputs[0]] = next(sources).reshape(before.shape)
        alpha = step.attributes.get("alpha", ACTIVATIONS[step.operator])
        responses = before.reshape(count, -1).numpy()
        layers.append(_layer(responses, widths, depends[step.inputs[0]], step.operator, alpha))
    layers.append(
        _layer(graph.select(values).sum(-1).numpy(), widths, depends[graph.output], None, 0)
    )
    _require_same(layers, graph, model)
    return _without_unused(layers)


def activate(values: Array, layer: Layer) -> Array:
    if layer.activation is None:
        return values
    below = np.minimum(values, 0)
    bent = np.expm1(below) if layer.activation == "Elu" else below
    activated: Array = values - below + layer.alpha * bent
    return activated


def _layer(
    responses: Array, widths: list[int], sources: set[int], activation: str | None, alpha: float
) -> Layer:
    if not 0 <= alpha <= 1:
        raise UnsupportedOperator(
            f"certificates need {activation} to be convex, with alpha up to 1"
        )
    blocks = np.split(responses[1:] - responses[0], np.cumsum(widths)[:-1])
    return Layer(
        {i: blocks[i] for i in sorted(sources) if blocks[i].any()}, responses[0], activation, alpha
    )


def _without_unused(layers: list[Layer]) -> list[Layer]:
    """Other cells' layers stay in a graph that could not be split by cell."""
    used = {0, len(layers)}
    for source in range(len(layers), 0, -1):
        used.update(layers[source - 1].weights if source in used else ())
    renamed = {old: new for new, old in enumerate(sorted(used))}
    kept = [layers[source - 1] for source in sorted(used - {0})]
    return [k._replace(weights={renamed[s]: w for s, w in k.weights.items()}) for k in kept]


def _dependencies(graph: Graph) -> dict[str, set[int]]:
    """The sources that each tensor is an affine function of. Anything else is refused."""
    depends, activations = defaultdict(set, {graph.input: {0}}), 0
    for step in graph.steps:
        inputs = [depends[name] for name in step.inputs]
        sources = set[int]().union(*inputs) if step.operator != "Shape" else set()
        if sources and not _supported(step, list(map(bool, inputs))):
            raise UnsupportedOperator(f"certificates do not cover the operator {step.operator}")
        if step.operator in ACTIVATIONS:
            sources = {activations := activations + 1}
        depends.update(dict.fromkeys(step.outputs, sources))
    return depends


def _supported(step: Step, varying: list[bool]) -> bool:
    if step.operator in AFFINE_IN_ONE:
        return not all(varying[:2])
    if step.operator == "Cast" and step.attributes["to"] not in (1, 11):  # Single and double.
        return False
    unary = step.operator in AFFINE_IN_FIRST or step.operator in ACTIVATIONS
    return step.operator in AFFINE_IN_ALL or (unary and not any(varying[1:]))


def _require_same(layers: list[Layer], graph: Graph, model: Model) -> None:
    """Unit vectors would misread a graph that mixes the reports of a batch."""
    positions = model.network.draw(4, np.random.default_rng(0)).astype(np.float64)
    values = [positions.reshape(4, -1)]
    for layer in layers:
        before = sum((values[s] @ w for s, w in layer.weights.items()), np.tile(layer.bias, (4, 1)))
        values.append(activate(before, layer))
    if not np.allclose(values[-1], graph(torch.from_numpy(positions)).sum(-1).numpy(), atol=1e-6):
        raise UnsupportedOperator("certificates need a graph that treats each report on its own")


def _changes_input(spec: str) -> bool:
    (chosen,) = choose([spec])
    return bool(chosen.defence.monitor) and not chosen.defence.detector
