"""What makes the networks quick: rows in slabs at inference, and oneDNN's products on a CPU."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Rows that inference takes at once: few enough for a CPU's cache, or enough to fill a GPU.
CPU_SLAB_ROWS = 1024
GPU_SLAB_ROWS = 32768
# oneDNN compiles a kernel for each new shape, which a small product does not repay.
FEWEST_ONEDNN_PRODUCTS = 2**23
ONEDNN_ROW_STEP = 64  # training pads to a multiple of this, so that shapes recur

Rows = TypeVar("Rows", bound=Tensor | tuple[Tensor, ...])


def slab_rows(x: Tensor) -> int:
    return CPU_SLAB_ROWS if x.is_cpu else GPU_SLAB_ROWS


def in_slabs(function: Callable[..., Rows], *inputs: Tensor) -> Rows:
    """`function(*inputs)`, for a function that treats each row on its own."""
    n_rows = slab_rows(inputs[0])
    if torch.is_grad_enabled() or len(inputs[0]) <= n_rows:
        return function(*inputs)
    parts: list = [function(*slab) for slab in zip(*(x.split(n_rows) for x in inputs), strict=True)]
    if isinstance(parts[0], Tensor):
        return cast(Rows, torch.cat(parts))
    return cast(Rows, tuple(map(torch.cat, zip(*parts, strict=True))))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's default, MKL, leaves half of an AMD processor's arithmetic unused."""
    suits = x.is_cpu and x.dtype == torch.float32 and x.ndim == 2
    if not (suits and len(x) * weight.numel() >= FEWEST_ONEDNN_PRODUCTS and _onednn_works()):
        return F.linear(x, weight, bias)
    return (_OneDnnLinear.apply if torch.is_grad_enabled() else _onednn_linear)(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _OneDnnLinear(torch.autograd.Function):
    """T rows, padded to P; K inputs, N outputs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn_linear(_padded(x), weight, bias).resize_(len(x), len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), padded = ctx.saved_tensors, _padded(gradient)  # (P, N)
        of_x, of_weight, of_bias = ctx.needs_input_grad
        return (
            _onednn_linear(padded, weight.T).resize_(x.shape) if of_x else None,
            _onednn_linear(padded.T, _padded(x).T) if of_weight else None,  # (N, P) @ (P, K)
            gradient.sum(dim=0) if of_bias else None,
        )


def _padded(x: Tensor) -> Tensor:
    n_missing = -len(x) % ONEDNN_ROW_STEP
    return torch.cat([x, x.new_zeros(n_missing, x.shape[1])]) if n_missing else x.contiguous()


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@functools.cache
def _onednn_works() -> bool:
    """The operator is private to torch, so it may be absent or change."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    x = torch.arange(6, dtype=torch.float32).reshape(2, 3)
    try:
        return torch.equal(_onednn_linear(x, x + 1, x[0, 1:]), F.linear(x, x + 1, x[0, 1:]))
    except (AttributeError, RuntimeError):
        return False
