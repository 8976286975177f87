"""An ONNX model as a differentiable torch function."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
import torch
from torch import Tensor

from spoofcell.errors import SpoofcellError, UnsupportedOperator, one_line
from spoofcell.models.model import INPUT, OUTPUT, Model
from spoofcell.models.operators import OPERATORS


class Step(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    def run(self, values: dict[str, Any]) -> None:
        result = OPERATORS[self.operator](
            *[values[name] for name in self.inputs], **self.attributes
        )
        parts = result if isinstance(result, tuple | list) else [result]
        values.update(zip(self.outputs, parts, strict=False))


def torch_device(name: str) -> torch.device:
    """The device of this name, once it has been seen to work."""
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise SpoofcellError(f"device {name!r} is not usable: {one_line(error)}") from error


class Graph:
    """Maps positions [n, L, K, 2] to powers [n, L, K], or to [n, 1, K] for one `cell`.

    With `defended=False` it is the allocator alone, as an attacker who overlooks the defences
    would have it.
    """

    def __init__(
        self,
        model: Model,
        cell: int | None = None,
        *,
        defended: bool = True,
        seed: int = 0,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.device, self._dtype = torch_device(device), dtype
        self._generator = torch.Generator().manual_seed(seed)
        self.input, self.output = (INPUT, OUTPUT) if defended else model.info.core
        self._cells = slice(None) if cell is None else slice(cell, cell + 1)
        graph = onnx.inliner.inline_local_functions(model.proto()).graph
        nodes = _needed(list(graph.node), self.input, self.output)
        self.constants: dict[str, Any] = {"": None}
        self.steps: list[Step] = []
        try:
            self.constants |= {tensor.name: self._tensor(tensor) for tensor in graph.initializer}
            for node in nodes:
                self._add(node)
            values = self.trace(self.tensor(model.network.draw(2, np.random.default_rng(0))))
        except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            message = f"the graph cannot be differentiated: {one_line(error)}"
            raise UnsupportedOperator(message) from error
        if cell is not None:
            self._keep_only(cell, model.network.cells, values)

    def __call__(self, positions_m: Tensor) -> Tensor:
        return self.select(self.trace(positions_m))

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, dtype=self._dtype, device=self.device)

    def select(self, values: Mapping[str, Tensor]) -> Tensor:
        """The wanted powers, among all the tensors of a trace."""
        return values[self.output][:, self._cells]

    def trace(self, positions_m: Tensor) -> dict[str, Any]:
        """Every tensor of the graph, by name."""
        values = self.constants | {self.input: positions_m}
        for step in self.steps:
            step.run(values)
        return values

    def _add(self, node: onnx.NodeProto) -> None:
        attributes = {entry.name: self._attribute(entry) for entry in node.attribute}
        if node.op_type == "Constant":
            (value,) = attributes.values()
            self.constants[node.output[0]] = torch.as_tensor(value, device=self.device)
            return
        if node.op_type not in OPERATORS:
            raise UnsupportedOperator(f"the operator {node.op_type} has no gradient here")
        context: dict[str, dict[str, Any]] = {
            "Cast": {"single": self._dtype},
            "RandomUniformLike": {"generator": self._generator},
            "Split": {"num_outputs": len(node.output)},
        }
        attributes |= context.get(node.op_type, {})
        step = Step(node.op_type, list(node.input), list(node.output), attributes)
        if all(name in self.constants for name in step.inputs):
            step.run(self.constants)
        else:
            self.steps.append(step)

    def _keep_only(self, cell: int, cells: int, values: Mapping[str, Tensor]) -> None:
        """Where the output joins one branch per cell, drop the other cells' branches."""
        makers = {step.outputs[0]: step for step in self.steps}
        last = makers.get(self.output)
        while last and last.operator == "Identity":
            last = makers.get(last.inputs[0])
        joins = last and last.operator == "Concat" and last.attributes["axis"] == 1
        if last and joins and [values[name].shape[1] for name in last.inputs] == [1] * cells:
            self.output, self._cells = last.inputs[cell], slice(None)
            self.steps = _needed(self.steps, self.input, self.output)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._tensor(value)
        return value.decode() if isinstance(value, bytes) else value

    def _tensor(self, proto: onnx.TensorProto) -> Tensor:
        tensor = torch.tensor(onnx.numpy_helper.to_array(proto), device=self.device)
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor


def _needed(nodes: list[Any], start: str, end: str) -> list[Any]:
    """The ONNX nodes or steps that compute the tensor `end`, once `start` is given."""
    wanted, kept = {end}, []
    for node in reversed(nodes):
        inputs, outputs = node[1:3] if isinstance(node, Step) else (node.input, node.output)
        if wanted.intersection(outputs) - {start, ""}:
            wanted.update(inputs)
            kept.append(node)
    return kept[::-1]
