"""Bayes' rule, as pure functions from a state and a frame to the next state."""

from math import inf

import torch
from torch import Tensor

from .. import kernels
from ..errors import InputError
from ..kernels import Backend
from ..kernels.fixed_point import outlier_threshold
from ..kernels.regions import Region
from ..kernels.specs import PEAK, Domain, Evidence, Fields, Kernels
from ..model.signals import Signal, Statistic, log_ratios
from ..model.spaces.space import Space
from .gradients import with_gradients
from .state import FilterState


def update(
    state: FilterState, frame: Tensor, space: Space, signal: Signal, radius: float, backend: Backend
) -> FilterState:
    """Condition a state on a frame, read when the cascade had spread as far as `radius`."""
    device = frame.device
    seen = Statistic(frame, signal.statistic(frame), signal.quadratic(space.shape, device))
    inputs = state.log_weights, seen.values, seen.quadratic.terms
    if kernels.is_bare(*inputs):
        return _update(state, seen, space, signal, radius, kernels.pick(backend, device), True)
    if not kernels.is_ordinary(*inputs):  # tracing and `torch.func` must see every operation
        return _update(state, seen, space, signal, radius, kernels.pick("torch", device), True)
    with torch.set_grad_enabled(False):
        after = _update(state, seen, space, signal, radius, kernels.pick(backend, device), False)
    return with_gradients(after, *inputs, space, radius, backend)


def _update(
    state: FilterState,
    seen: Statistic,
    space: Space,
    signal: Signal,
    radius: float,
    chosen: Kernels,
    summarises: bool,
) -> FilterState:
    """In one pass if the kernels can, and otherwise by way of the frame's ratios."""
    region, whole, found = state.weights.region, Region.whole(space.shape), None
    balls = space.balls(whole, region, radius)
    if balls and state.outlier_log_weights is None and not space.is_covered(radius):
        found = chosen.update(*state[:2], seen.values, seen.quadratic, balls, summarises)
    if found is None:
        ratios, bound = log_ratios(signal, seen, space.size, chosen)
        found = Evidence(Fields(ratios, whole), bound, seen.quadratic.domain != Domain.REAL)
    if isinstance(found, Evidence):
        return add_evidence(state, found, space, radius, chosen, seen.readings.dtype)
    values, table = found
    return FilterState(Fields(values, region), table, _less_peak(state), values)


def add_evidence(
    state: FilterState,
    evidence: Evidence,
    space: Space,
    radius: float,
    chosen: Kernels,
    dtype: torch.dtype,
) -> FilterState:
    """Add to each source's log weight the log-likelihood ratios within `radius` of it."""
    (ratios, cells), ((_, region), table, _, own, outliers) = evidence.fields, state
    if space.is_covered(radius):  # every source gains the same
        log_scale = state.log_scale + ratios.detach().sum(1, dtype=own.dtype)
        unchanged = Fields(own + 0 * ratios[:, :1], region)
        return FilterState.summarised(unchanged, outliers, log_scale, chosen, dtype)

    log_scale = _less_peak(state)
    if evidence.bound > (threshold := outlier_threshold(ratios.device)):
        wild = ratios.detach().round().where(ratios.abs() > threshold, 0)
        fields = Fields(wild.to(own.dtype), cells)
        sums = space.ball_sums(fields, region, radius, chosen, whole_up_to=evidence.bound + 1)
        outliers = (sums if outliers is None else sums + outliers).masked_fill(own == -inf, -inf)
        outliers -= (largest := outliers.amax(1, keepdim=True))
        may_overflow = 2 * evidence.bound * cells.size > torch.finfo(own.dtype).max
        if may_overflow and outliers.isnan().any():
            raise InputError(f"log-likelihood ratios of {evidence.bound:.3g} overflow their sum")
        evidence = evidence._replace(fields=Fields(ratios - wild, cells), bound=threshold)
        log_scale = log_scale + largest[:, 0]
    if balls := space.balls(cells, region, radius):
        values = chosen.accumulate(Fields(own, region), table, evidence, balls, dtype)
    else:
        fields = Fields(evidence.fields.values.to(own.dtype), cells)
        sums = space.ball_sums(fields, region, radius, chosen)
        values = own - table.detach().narrow(1, PEAK, 1) + sums
    return FilterState.summarised(Fields(values, region), outliers, log_scale, chosen, dtype)


def _less_peak(state: FilterState) -> Tensor:
    """The scale after an update, which subtracts the last peak from the weights."""
    peak = state.table.select(1, PEAK)
    return state.log_scale + (peak.detach() if peak.requires_grad else peak)
