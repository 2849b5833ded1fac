"""The l1-ball convolution, and its place in autograd, vmap and torch.compile."""

from typing import Any, cast

import torch
from torch import Tensor

from . import kernels
from .devices import as_tensor, require_memory
from .errors import InputError, whole_number
from .kernels import Backend
from .kernels.specs import Balls


def ball_sum(
    field: Tensor, radius: int, ndim: int = 2, *, periodic: bool = False, backend: Backend = "auto"
) -> Tensor:
    """Sum a field over the l1 ball around each of its sites.

    result[..., u] is the sum of field[..., w] over the sites w within `radius` of u. The last
    `ndim` axes are the lattice and the others a batch. On a torus each site counts once.
    A huge, infinite or NaN value changes only the sums whose balls hold it. Integers and
    booleans are summed as int64; other dtypes are kept.

    >>> ball_sum(torch.ones(3, 4), radius=1)
    tensor([[3., 4., 4., 3.],
            [4., 5., 5., 4.],
            [3., 4., 4., 3.]])
    """
    field = as_tensor("field", field)
    if ndim not in (1, 2, 3):
        raise InputError(f"ndim must be 1, 2 or 3, got {ndim!r}")
    if field.ndim < ndim:
        raise InputError(f"a {ndim}-D field needs {ndim} axes, got shape {tuple(field.shape)}")
    return _route(field, whole_number("radius", radius), ndim, bool(periodic), backend)


def _route(field: Tensor, *options: Any) -> Any:
    if kernels.is_bare(field):
        return _sum(field, *options)
    if kernels.is_traced(field):
        return _operator(field, *options)
    return _BallSum.apply(field, *options)


def _result_type(field: Tensor) -> torch.dtype:
    return field.dtype if field.is_floating_point() else torch.int64


def _sum(field: Tensor, radius: int, ndim: int, periodic: bool, backend: str) -> Tensor:
    dtype, shape = _result_type(field), tuple(field.shape[-ndim:])
    chosen = kernels.pick(cast(Backend, backend), field.device)
    if field.numel() == 0:
        return field.to(dtype, copy=True)
    require_memory("the ball sum", 2 * field.numel() * dtype.itemsize, field.device)
    working = dtype if dtype.itemsize >= 4 else torch.float32
    fields = (field if field.dtype == working else field.to(working)).reshape(-1, *shape)
    if radius >= sum(size // 2 if periodic else size - 1 for size in shape):
        sums = fields.sum(list(range(1, ndim + 1)), keepdim=True).expand_as(fields).contiguous()
    else:
        balls = Balls(shape, (periodic,) * ndim, radius, tuple(map(range, shape)))
        sums = chosen.ball_sum(fields, balls)
    # Detaching hides the view, which autograd would not let the caller change in place.
    return (sums if dtype == working else sums.to(dtype)).view_as(field).detach()


class _BallSum(torch.autograd.Function):
    """Distance is symmetric, so the ball sum is its own derivative and its own adjoint."""

    @staticmethod
    def forward(field: Tensor, radius: int, ndim: int, periodic: bool, backend: str) -> Tensor:
        return _sum(field, radius, ndim, periodic, backend)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.options = inputs[1:]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _route(gradient, *ctx.options), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        return _route(tangent, *ctx.options)

    @staticmethod
    def vmap(_: Any, axes: tuple[Any, ...], field: Tensor, *options: Any) -> tuple[Tensor, int]:
        return _route(field.movedim(axes[0], 0), *options), 0


# torch.compile sees one opaque operator. Eager calls skip it, as its dispatch outweighs small sums.
_operator = torch.library.custom_op("gpu_cascade::ball_sum", _sum, mutates_args=())
_operator.register_fake(lambda field, *_: field.new_empty(field.shape, dtype=_result_type(field)))
_operator.register_autograd(_BallSum.backward, setup_context=_BallSum.setup_context)
_operator.register_vmap(_BallSum.vmap)
