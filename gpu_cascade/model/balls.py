"""The l1-ball convolution, and its place in autograd, vmap and torch.compile."""

from functools import lru_cache
from typing import Any, cast

import torch
from torch import Tensor

from .. import kernels
from ..errors import InputError, whole_number
from ..kernels import Backend
from ..kernels.limits import require_memory
from ..kernels.specs import Balls
from ..tensors import as_tensor

_Options = tuple[int, int, bool, Backend]  # the radius, the axes, whether they wrap, the backend
_SUMMED_TYPES = {torch.float32, torch.float64, torch.int64}


def ball_sum(
    field: Tensor, radius: int, ndim: int = 2, *, periodic: bool = False, backend: Backend = "auto"
) -> Tensor:
    """Sum a field over the l1 ball around each site.

    `result[..., u]` is the sum of `field[..., w]` over the sites w within `radius` steps of u. A
    huge, infinite or NaN value changes only the sums whose balls hold it.

    Args:
        field: Values of shape [*batch, *lattice].
        radius: The ball's radius in steps, 0 or more.
        ndim: How many of the last axes form the lattice: 1, 2 or 3.
        periodic: Whether the lattice is a torus, on which each site counts once.
        backend: "numba", "triton" or "torch"; "auto" picks by device.

    Returns:
        Sums with the field's shape. Integers and booleans give int64; other dtypes are kept.

    Examples:
        >>> ball_sum(torch.ones(3, 4), radius=1)
        tensor([[3., 4., 4., 3.],
                [4., 5., 5., 4.],
                [3., 4., 4., 3.]])
    """
    field = as_tensor("field", field)
    if ndim not in (1, 2, 3) or isinstance(ndim, float):
        raise InputError(f"ndim must be 1, 2 or 3, got {ndim!r}")
    if field.dim() < ndim:
        raise InputError(f"a {ndim}-D field needs {ndim} axes, got shape {tuple(field.shape)}")
    return _route(field, whole_number("radius", radius), ndim, bool(periodic), backend)


def _route(field: Tensor, *options: *_Options) -> Tensor:
    if kernels.is_bare(field):
        return _sum(field, *options)
    if not kernels.is_transforming():
        return (_operator if kernels.is_traced(field) else _differentiably)(field, *options)
    # Under `torch.func` the operator would give zero derivatives, and Dynamo would inline the
    # function down to the operator.
    if torch.compiler.is_dynamo_compiling():
        return torch._dynamo.nonstrict_trace(_differentiably)(field, *options)
    return _differentiably(field, *options)


def _differentiably(field: Tensor, *options: *_Options) -> Tensor:
    return _BallSum.apply(field, *options)


def _result_type(field: Tensor) -> torch.dtype:
    return field.dtype if field.is_floating_point() else torch.int64


def _sum(field: Tensor, radius: int, ndim: int, periodic: bool, backend: Backend) -> Tensor:
    dtype, shape, device = field.dtype, field.shape, field.device
    if dtype not in _SUMMED_TYPES:
        wide = field.float() if dtype.is_floating_point else field.long()
        return _sum(wide, radius, ndim, periodic, backend).to(_result_type(field))
    chosen = kernels.pick(backend, device)
    require_memory("the ball sum", 2 * field.nbytes, device)
    balls = _balls(shape[-ndim:], radius, periodic)
    if balls is None or 0 in shape:
        return field.sum(list(range(-ndim, 0)), keepdim=True).expand(shape).contiguous()
    return chosen.ball_sum(field, balls)


def _opaque_sum(field: Tensor, radius: int, ndim: int, periodic: bool, backend: str) -> Tensor:
    """Detached, because autograd would not let the caller change a view in place."""
    return _sum(field, radius, ndim, periodic, cast(Backend, backend)).detach()


@lru_cache(maxsize=256)
def _balls(shape: torch.Size, radius: int, periodic: bool) -> Balls | None:
    """The balls around every site, or None if each is the whole lattice."""
    if radius >= sum(side // 2 if periodic else side - 1 for side in shape):
        return None
    return Balls(tuple(shape), (periodic,) * len(shape), radius, tuple(map(range, shape)))


class _BallSum(torch.autograd.Function):
    """Distance is symmetric, so the ball sum is its own derivative and its own adjoint."""

    @staticmethod
    def forward(field: Tensor, *options: *_Options) -> Tensor:
        return (_operator if kernels.is_traced(field) else _opaque_sum)(field, *options)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[object, ...], output: Tensor) -> None:
        ctx.options = inputs[1:]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        radius, ndim, periodic, backend = ctx.options
        if kernels.is_vectorised(gradient):
            backend = "torch"
        return _route(gradient, radius, ndim, periodic, backend), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _route(tangent, *ctx.options)

    @staticmethod
    def vmap(
        _: object, axes: tuple[int, ...], field: Tensor, *options: *_Options
    ) -> tuple[Tensor, int]:
        return _route(field.movedim(axes[0], 0), *options), 0


# torch.compile sees one opaque operator. Eager calls skip it, as its dispatch outweighs small sums.
_operator = torch.library.custom_op("gpu_cascade::ball_sum", _opaque_sum, mutates_args=())
_operator.register_fake(lambda field, *_: field.new_empty(field.shape, dtype=_result_type(field)))
_operator.register_autograd(_BallSum.backward, setup_context=_BallSum.setup_context)
_operator.register_vmap(_BallSum.vmap)
