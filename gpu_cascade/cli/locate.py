"""`gpu-cascade locate`."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from . import options
from .output import counted, point, print_json, printable

_LISTED = 8


def locate(
    signals: Annotated[
        Path, typer.Argument(help="A table of site, time and value, or a .npy stack of frames.")
    ],
    signal: options.SignalText,
    onset: Annotated[str, typer.Option(help="When the cascade began: a time, or a date.")],
    speed: Annotated[
        float, typer.Option(help="Lattice steps in one unit of time; with dates, in a day.")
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
    from ..devices import resolve_device
    from ..signals import BadReading
    from .records import read_record

    model, record = options.parse_signal(signal), read_record(signals, sites)
    start, grid = record.parse_onset(onset), record.grid
    try:
        posterior = recorded.locate(
            record.frames,
            Lattice(grid.shape, periodic),
            signal=model,
            onset=start,
            speed=speed,
            times=record.times,
            prior=grid.mask(),
            device=resolve_device(device),
            backend=backend,
        )
    except BadReading as bad:
        raise InputError(f"{record.origin(bad.place)}: the value {bad.value} {bad.cause}") from None

    inside = posterior.credible_set(0.9)
    probabilities, order = posterior.probs[inside].sort(descending=True, stable=True)
    credible = grid.names(inside.nonzero()[order].cpu().numpy())
    best, mean = float(probabilities[0]), grid.position(posterior.mean.tolist())
    used = sum(time >= start for time in record.times)
    if json:
        answer = {"estimate": credible[0], "probability": best, "mean": mean}
        spread = {"variance": float(posterior.variance), "credible_set": credible}
        print_json(answer | spread | {"frames": used})
    else:
        labels = [printable(grid.label(name)) for name in credible[:_LISTED]]
        listed = ", ".join(labels) + (", ..." if len(credible) > _LISTED else "")
        print(f"Most probable source: {labels[0]}, with probability {best:.3g}")
        print(f"Posterior mean: {point(mean)} as ({', '.join(grid.axes)})")
        print(f"90% credible set, {counted(len(credible), 'site')}: {listed}")
        print(f"Read {counted(used, 'frame')} of {len(record.times):,}, from the onset on.")
        print("These probabilities hold only if the stated signal, onset and speed are right.")
    if plot:
        from .plots import draw_map

        draw_map(record, posterior, printable(grid.label(credible[0]))).savefig(plot)
