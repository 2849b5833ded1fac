"""`gpu-cascade locate`."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from . import options
from .output import counted, print_json, printable, sides

_LISTED = 8


def locate(
    signals: Annotated[
        Path, typer.Argument(help="A table of site, time and value, or a .npy stack of frames.")
    ],
    signal: options.SignalText,
    onset: Annotated[str, typer.Option(help="When the cascade began: a time, or a date.")],
    speed: Annotated[
        str, typer.Option(help="Steps in one unit of time, or with dates in a day, as 0.5 or 1/7.")
    ],
    sites: Annotated[Path | None, typer.Option(help="A table of site, row and col.")] = None,
    periodic: options.Periodic = False,
    device: options.Device = None,
    backend: options.Backend = "auto",
    json: options.Json = False,
    plot: options.Plot = None,
) -> None:
    """Find the source in recorded readings, given the signal, onset and speed."""
    from .. import Lattice, recorded
    from ..clock import radius_at
    from ..devices import resolve_device
    from ..signals import BadReading
    from ..summaries import TIE
    from .records import read_record

    model, record = options.parse_signal(signal), read_record(signals, sites)
    start, grid = record.parse_onset(onset), record.grid
    space, pace = Lattice(grid.shape, periodic), options.parse_speed(speed)
    try:
        posterior = recorded.locate(
            record.frames,
            space,
            signal=model,
            onset=start,
            speed=pace,
            times=record.times,
            prior=grid.mask(),
            device=resolve_device(device),
            backend=backend,
        )
    except BadReading as bad:
        raise InputError(f"{record.origin(bad.place)}: the value {bad.value} {bad.cause}") from None

    radii = [radius_at(time - start, pace) for time in record.times if time >= start]
    if radii[0] >= space.diameter > 0:
        raise InputError(
            f"by the first frame the front has covered {radii[0]:,} steps, which is every site, "
            "so the readings say nothing about the source; check --onset and --speed"
        )

    inside = posterior.credible_set(0.9)
    log_probs, order = posterior.log_probs[inside].sort(descending=True, stable=True)
    credible = grid.names(inside.nonzero()[order].cpu().numpy())
    best, tied = float(log_probs[0].exp()), int((log_probs >= log_probs[0] - TIE).sum())
    mean, estimate = grid.position(posterior.mean.tolist()), printable(grid.label(credible[0]))
    if tied > 1:
        estimate += f" (one of {tied:,} sites that tie)"
    if json:
        answer = {"estimate": credible[0], "probability": best, "tied": tied, "mean": mean}
        spread = {"variance": float(posterior.variance), "credible_set": credible}
        print_json(answer | spread | {"frames": len(radii)})
    else:
        labels = [printable(grid.label(name)) for name in credible[:_LISTED]]
        listed = ", ".join(labels) + (", ..." if len(credible) > _LISTED else "")
        place = ", ".join(f"{axis} {x:.2f}" for axis, x in zip(grid.axes, mean, strict=True))
        print(f"Most probable source: {estimate}, with probability {best:.3g}")
        print(f"Posterior mean: {place}")
        print(f"90% credible set, {counted(len(credible), 'site')}: {listed}\n")
        frames = counted(len(record.times), "frame")
        print(f"Read {len(radii):,} of {frames} on {sides(grid.shape)} cells.")
        print(f"The model: {model}, and a radius that grows from {radii[0]} to {radii[-1]}.")
        print("The probabilities hold only if that model is right.")
    if plot:
        from .plots import draw_map, save

        save(draw_map(record, posterior, estimate), plot)
