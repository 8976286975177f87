"""ONNX operators in torch. Inputs are positional, and attributes are keywords.

Where a later opset turned an attribute into an input, one parameter takes either.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional

TYPES = {
    onnx.TensorProto.INT32: torch.int32,
    onnx.TensorProto.INT64: torch.int64,
    onnx.TensorProto.BOOL: torch.bool,
}


def _ints(values: Any) -> list[int]:
    return list(values.tolist() if isinstance(values, Tensor) else values)


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **given: Any) -> Tensor:
    a, b = a.T if given.get("transA") else a, b.T if given.get("transB") else b
    if c is None:
        return torch.mm(a, b) * float(given.get("alpha", 1))
    return torch.addmm(c, a, b, alpha=given.get("alpha", 1), beta=given.get("beta", 1))


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sizes = [size or (0 if allowzero else x.shape[i]) for i, size in enumerate(shape.tolist())]
    return x.reshape(sizes)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = _ints(starts), _ints(ends)
    axes = range(len(starts)) if axes is None else _ints(axes)
    steps = [1] * len(starts) if steps is None else _ints(steps)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        chosen = range(x.shape[axis])[start:end:step]
        x = x.index_select(axis, torch.tensor(chosen, dtype=torch.int64, device=x.device))
    return x


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 1) -> Any:
    return x.chunk(num_outputs, axis) if split is None else x.split(_ints(split), axis)


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x[(slice(None),) * (axis % x.ndim) + (indices.to(x.device),)]


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    rank = x.ndim + len(_ints(axes))
    return functools.reduce(Tensor.unsqueeze, sorted(axis % rank for axis in _ints(axes)), x)


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(
        x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        axes = [] if axes is None else _ints(axes)
        if noop_with_empty_axes and not axes:
            return x
        return reduce(x, dim=axes or list(range(x.ndim)), keepdim=bool(keepdims))

    return operator


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, **given: Any
) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=given.get("epsilon", 1e-5))


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    shape = x.shape[given.get("axis", -1) :]
    return functional.layer_norm(x, shape, scale, bias, given.get("epsilon", 1e-5))


def _linear_regressor(
    x: Tensor, coefficients: Any, intercepts: Any = 0, targets: int = 1
) -> Tensor:
    return x @ x.new_tensor(coefficients).reshape(targets, -1).T + x.new_tensor(intercepts)


def _selu(x: Tensor, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return gamma * functional.elu(x, alpha)


def _filled(shape: Tensor, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(1) if value is None else value).reshape(()).expand(shape.tolist())


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "BatchNormalization": _batch_norm,
    # Floats keep the precision that the graph is being evaluated in.
    "Cast": lambda x, to, single, **_: x.to(TYPES.get(to, single)),
    "Celu": functional.celu,
    "Clip": lambda x, min=None, max=None: x if min is max is None else x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": _filled,
    "Div": _divide,
    "Dropout": lambda x, *_, **__: x,
    "Elu": functional.elu,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": _gather,
    "Gelu": functional.gelu,
    "Gemm": _gemm,
    "Greater": torch.gt,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "LinearRegressor": _linear_regressor,
    "Log": torch.log,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMul": torch.matmul,
    "Max": lambda *parts: functools.reduce(torch.maximum, parts),
    "Min": lambda *parts: functools.reduce(torch.minimum, parts),
    "Mish": functional.mish,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "Pow": torch.pow,
    "RandomUniformLike": lambda x, generator: torch.rand(x.shape, generator=generator).to(x),
    "Reciprocal": torch.reciprocal,
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    # The gradient passes straight through rounding, which would otherwise hide it.
    "Round": lambda x: x.detach().round() + (x - x.detach()),
    "Scaler": lambda x, offset, scale: (x - x.new_tensor(offset)) * x.new_tensor(scale),
    "Selu": _selu,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], device=x.device),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_ints(axes)),
    "Sub": torch.sub,
    "Sum": lambda *parts: functools.reduce(torch.add, parts),
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}
