"""A broad simulator of outbreaks, on which `locate` is fitted and judged."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...model.spaces.irregular import Sites
from ...model.spaces.space import Space
from ...tensors import Integers, Reals
from .epidemics import draw_epidemic
from .maps import Map, draw_map
from .reporting import draw_readings, draw_times
from .scenarios import Random, Scenario, draw_scenario


class Simulated(NamedTuple):
    scenario: Scenario
    frames: Reals
    space: Space
    options: dict[str, Any]
    """What `locate` must be told to read the frames."""
    sources: Integers
    """Their flat places in the space; none if there is no cascade."""
    timing: dict[str, float]
    """The true onset, and the median speed, in the record's units."""


def simulate(seed: int | Sequence[int], **traits: Any) -> Simulated:
    """One record. Any fields of a `Scenario` may be fixed, and the others are drawn."""
    return next(records(seed, 1, **traits))


def records(seed: int | Sequence[int], reuse: int, **traits: Any) -> Iterator[Simulated]:
    """Without end. Each map serves for `reuse` outbreaks, since it takes long to make."""
    random = np.random.default_rng(seed)
    while True:
        first = draw_scenario(random)._replace(**traits)
        land = draw_map(first, random)
        same: dict[str, Any] = traits | {"sites": first.sites, "layout": first.layout}
        scenarios = (draw_scenario(random)._replace(**same) for _ in range(reuse))
        yield from filter(None, (_record(scenario, land, random) for scenario in scenarios))


def _record(scenario: Scenario, land: Map, random: Random) -> Simulated | None:
    epidemic = draw_epidemic(scenario, land, random)
    times = draw_times(scenario, epidemic, random)
    values, cumulative, exposure = draw_readings(scenario, land, epidemic, times, random)
    is_reached = epidemic.arrivals <= times[-1]
    has_signs = (values > 0).reshape(-1, len(is_reached)).any(0)
    if (has_signs & is_reached).sum() < 3 or np.nanmin(values) == np.nanmax(values):
        return None  # nobody would look for the source of so little

    space, sources = land.space, epidemic.sources
    if scenario.layout == "scattered" and random.random() < 0.2:  # only sites with cases are listed
        has_signs[sources] = True
        space, sources = Sites(land.points[has_signs]), has_signs.cumsum()[sources] - 1
        values, exposure = values[..., has_signs], None if exposure is None else exposure[has_signs]
    options: dict[str, Any] = {"signal": "arrivals"}
    if scenario.kind != "arrivals":
        exposure = None if exposure is None else exposure.reshape(space.shape)
        options = {
            "cumulative": cumulative,
            "exposure": exposure,
            "times": range(1, len(times) + 1),
        }

    step, timing = times[1, 0] - times[0, 0], {}
    if len(sources) and scenario.layout != "graph":
        moved = is_reached & (epidemic.arrivals > 0)
        distances = np.hypot(*(land.points[moved] - land.points[epidemic.sources[0]]).T)
        speed = np.median(distances / epidemic.arrivals[moved]) * step
        timing = {"onset": float(1 - times[0, 0] / step), "speed": float(speed)}
    frames = values.reshape(values.shape[:-1] + space.shape)
    return Simulated(scenario, frames, space, options, sources, timing)
