"""One Monte Carlo frame, a trial at a time, so that a trial's fields never leave the cache."""

from typing import Any

from ..specs import PEAK
from .noise import draw_field
from .simd import kernel
from .sums import set_up, sum_field
from .weights import merge, summarise


@kernel
def advance_trials(
    first: int, last: int, old: Any, new: Any, noise: Any, sums: Any, outline: Any, room: Any
) -> None:
    (weights, table, rows), (new_weights, new_table) = old, new
    keys, sources, law, layout = noise
    step, stages, views, cells, centres = sums
    variates, evidence, pieces, filter_room = room
    machine = set_up(stages, views[0], cells, centres, filter_room)
    for item in range(first, last):
        row, out = rows[item], new_weights[item]
        draw_field(keys[item], sources[item], law, layout, variates, evidence)
        sum_field(evidence, step, 0.0, weights[row], table[row, PEAK], out, machine)
        for piece in range(len(pieces)):
            summarise(out, piece, centres, outline, evidence, pieces[piece])
        merge(pieces, new_table[item])
