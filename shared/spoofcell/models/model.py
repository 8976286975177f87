"""The model file: one self-contained ONNX graph from `positions_m` to `powers_mw`."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import onnx
from google.protobuf.message import Message

from spoofcell.errors import SpoofcellError, TooLarge, reading
from spoofcell.network import Network
from spoofcell.schema import Record
from spoofcell.storage import check_format, write_bytes
from spoofcell.types import Precoder

FORMAT = 1
MAX_MODEL_BYTES = 256 * 2**20
METADATA_KEY = "spoofcell"
INPUT, OUTPUT = "positions_m", "powers_mw"
REQUESTED = "requested_mw"
"""A second output of graphs that correct their own allocation: the powers before correction."""


class ModelInfo(Record):
    """What a model file says about itself."""

    format: int = FORMAT
    network: Network
    precoder: Precoder | None = None
    origin: str = ""
    defences: tuple[str, ...] = ()
    core: tuple[str, str] = (INPUT, OUTPUT)
    """The tensors that enter and leave the allocator itself, inside its defences."""
    noise: tuple[str, ...] = ()
    """The tensors that are uniform random numbers, shaped like the positions."""


@dataclass(frozen=True)
class Model:
    content: bytes
    info: ModelInfo

    def __repr__(self) -> str:
        return f"Model({self.sha256[:12]}, {self.network})"

    @property
    def network(self) -> Network:
        return self.info.network

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def proto(self) -> onnx.ModelProto:
        """A private copy of the graph."""
        return onnx.load_model_from_string(self.content)

    def save(self, path: Path | str) -> None:
        write_bytes(Path(path), self.content)

    @classmethod
    def stamp(cls, proto: onnx.ModelProto, info: ModelInfo) -> Self:
        """The model with this graph and this metadata."""
        others = {entry.key: entry.value for entry in proto.metadata_props}
        onnx.helper.set_model_props(proto, others | {METADATA_KEY: info.model_dump_json()})
        return cls(proto.SerializeToString(), info)

    @classmethod
    def load(cls, path: Path | str, network: Network | None = None) -> Self:
        """Read a model file. `network` applies when the file does not describe its own."""
        with reading(path, "ONNX model"):
            return cls._parse(read_limited(Path(path)), network)

    @classmethod
    def from_bytes(cls, content: bytes, network: Network | None = None) -> Self:
        with reading("the model", "ONNX model"):
            return cls._parse(content, network)

    @classmethod
    def _parse(cls, content: bytes, network: Network | None) -> Self:
        proto = parse_onnx(content)
        inputs = graph_inputs(proto)
        shape = tensor_shape(inputs[0]) if inputs else []
        if (
            [entry.name for entry in inputs] != [INPUT]
            or OUTPUT not in [entry.name for entry in proto.graph.output]
            or inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT
            or len(shape) != 4
        ):
            raise SpoofcellError(
                f"a model maps float32 {INPUT} [n, L, K, 2] to {OUTPUT} [n, L, K]; "
                "convert this one with `spoofcell import`"
            )
        if stored := {entry.key: entry.value for entry in proto.metadata_props}.get(METADATA_KEY):
            check_format("model", json.loads(stored)["format"], FORMAT)
            return cls(content, ModelInfo.parse(stored))
        sizes = {key: size for key, size in (("cells", shape[1]), ("users", shape[2])) if size}
        assumed = Network.parse((network or Network()).model_dump() | sizes)
        return cls(content, ModelInfo(network=assumed))


def read_limited(path: Path) -> bytes:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise TooLarge(f"a model file is limited to {MAX_MODEL_BYTES // 2**20} MiB")
    return path.read_bytes()


def parse_onnx(content: bytes) -> onnx.ModelProto:
    """A valid graph that refers to no other file."""
    proto = onnx.load_model_from_string(content)
    if any(tensor.data_location == tensor.EXTERNAL for tensor in _tensors(proto)):
        raise SpoofcellError(
            "it keeps weights in another file (ONNX external data); save it as one file, "
            "for example with torch.onnx.export(..., external_data=False)"
        )
    onnx.checker.check_model(content)
    return proto


def graph_inputs(proto: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that need feeding. Older exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in proto.graph.initializer}
    return [entry for entry in proto.graph.input if entry.name not in weights]


def tensor_shape(entry: onnx.ValueInfoProto) -> list[int]:
    """The declared sizes, with 0 for one that is left open."""
    return [max(dimension.dim_value, 0) for dimension in entry.type.tensor_type.shape.dim]


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor, however deep in attributes, subgraphs or functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)
