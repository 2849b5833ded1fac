"""`gpu-cascade demo`."""

from random import Random

from . import options
from .output import Row, counted, point, print_json, print_table, sides


def demo(
    shape: options.ShapeText = "81,81",
    signal: options.SignalText = "gaussian:0,0.35,1",
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = "torch",  # on so small a job, compiling would take far longer
    json: options.Json = False,
    plot: options.Plot = None,
) -> None:
    """Hide a source, simulate noisy readings, and watch the posterior close in."""
    from .. import Cascade, Lattice, SourceTracker, stopping
    from ..tensors import resolve_device

    space, model = Lattice(options.parse_shape(shape)), options.parse_signal(signal)
    source = list(map(Random(seed).randrange, space.shape))
    cascade = Cascade(
        space, model, source, seed=seed, device=resolve_device(device), backend=backend
    )
    tracker, rule = SourceTracker(space, model, backend=backend), stopping.VarianceRule()
    steps: list[Row] = []
    for time, frame in enumerate(cascade.frames(space.diameter + 1)):
        posterior = tracker.update(frame)
        steps.append(
            {
                "time": time,
                "affected": int(space.ball_size(time, source)),
                "mean": posterior.mean.tolist(),
                "variance": float(posterior.variance),
                "credible_sites": int(posterior.credible_set(0.9).sum()),
                "error": float((posterior.mean - cascade.source).norm()),
            }
        )
        if stopped := bool(rule(posterior)):
            break

    last = steps[-1]
    if json:
        estimate = posterior.mode.tolist()
        print_json({"source": source, "estimate": estimate, "stopped": stopped, "frames": steps})
    else:
        print(f"A cascade spreads from a hidden source among {sides(space.shape)} sites.")
        print(f"Each site gives one noisy reading a frame: {model}.\n")
        headings = "time", "affected", "posterior mean", "variance", "90% set", "error"
        print_table(headings, (_row(**step) for step in steps))
        ending = "The variance rule stops" if stopped else "The rule never stops; readings end"
        print(f"\n{ending} at time {time}, with {counted(last['affected'], 'site')} affected.")
        print(
            f"Most probable source: {point(posterior.mode.tolist())}. True source: {point(source)}."
        )
    if plot:
        from .plots import draw_closing_in, save

        save(draw_closing_in(cascade, SourceTracker(space, model, backend=backend), time), plot)


def _row(
    time: int, affected: int, mean: list[float], variance: float, credible_sites: int, error: float
) -> list[str]:
    numbers = f"{variance:,.2f}", f"{credible_sites:,}", f"{error:.2f}"
    return [str(time), f"{affected:,}", point(mean), *numbers]
