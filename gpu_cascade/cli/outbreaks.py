"""What `locate` prints."""

from math import atan2, tau
from typing import TYPE_CHECKING

from .output import Row, counted, credible_line, point, print_table, printable, ties

if TYPE_CHECKING:
    from ..outbreaks.answers import Outbreak, Range, Time

_COMPASS = "north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"


def label(name: object) -> str:
    return point(name) if isinstance(name, list) else str(name)


def _moment(time: "Time") -> float | str:
    return (
        time if isinstance(time, float) else time.isoformat(" ", "minutes").removesuffix(" 00:00")
    )


def answer_of(found: "Outbreak") -> Row:
    def ends(each: "Range") -> Row:
        return dict(zip(each._fields, map(_moment, each[:3]), strict=False))

    of_source = {
        "estimate": found.estimate,
        "probability": found.mode_probability,
        "tied": found.tied,
        "mean": None if found.mean is None else found.mean.tolist(),
        "credible_set": found.credible_sites(),
        "onset": ends(found.onset),
        "speed": ends(found.speed),
        "wind": found.wind and found.wind._asdict(),
        "first_to_report": found.first_to_report,
        "largest_early": found.largest_early,
        "second_source": found.second_source,
    }
    stages = found.history if found.is_cascade else []
    return (of_source if found.is_cascade else dict.fromkeys(of_source)) | {
        "signal": _described(found.signal),
        "cascade_probability": found.cascade_probability,
        "growth": found.growth,
        "history": [stage._asdict() | {"time": _moment(stage.time)} for stage in stages],
    }


def _described(signal: object) -> str:
    if not hasattr(signal, "__dataclass_fields__"):
        return str(signal)
    values = ", ".join(f"{name}={value:.3g}" for name, value in vars(signal).items())
    return f"{type(signal).__name__}({values})"


def print_answer(answer: Row, found: "Outbreak") -> None:
    inside, chance, layout = answer["credible_set"], answer["cascade_probability"], found.layout
    if not found.is_cascade:
        print(
            f"No cascade is evident: its probability is {chance:.2g}. There is no source to name."
        )
        print("A record that is short or late, or has few sites, may hide one.")
        return
    estimate = printable(label(answer["estimate"])) + ties(answer["tied"], "site")
    print(f"Most probable source: {estimate}, with probability {answer['probability']:.3g}")
    if answer["mean"] is not None:
        place = (f"{axis} {x:.2f}" for axis, x in zip(layout.axes, answer["mean"], strict=True))
        print(f"Posterior mean: {', '.join(place)}")
    print(credible_line(list(map(label, inside)), "site"), end="\n\n")
    if chance is None:
        print(f"Read {counted(answer['frames'], 'frame')}. The signal is {answer['signal']}.")
        print("The probabilities hold only if the front is sharp; --front soft allows for error.")
    else:
        _print_model(answer, found)


def _print_model(answer: Row, found: "Outbreak") -> None:
    layout, record = found.layout, found.record
    print(f"For comparison, the first site to report: {printable(label(found.first_to_report))}")
    print(f"The largest early site: {printable(label(found.largest_early))}\n")
    if found.second_source is not None:
        print(
            "Two introductions fit much better than one, with the other near "
            f"{printable(label(found.second_source))}. The probabilities above assume one.\n"
        )
    unit = "km" if "lat" in layout.axes else "units of x and y" if "x" in layout.axes else "cells"
    unit = "distance along edges" if hasattr(layout.space, "graph") else unit
    unit = "effective distance" if layout.has_flows else unit
    period, chance = "day" if record.date else "unit of time", answer["cascade_probability"]
    print(f"Onset: {_range(answer['onset'], '.10g', 2)}")
    print(f"Speed, in {unit} a {period}: {_range(answer['speed'], '.3g', 12)}")
    if wind := found.wind:
        print(
            f"Wind: {wind.ratio:.2g} times as fast towards {_heading(wind.towards)} as against it"
        )
    print(f"Signal: {answer['signal']}")
    print(f"Probability of a cascade: {'over 0.99' if chance > 0.99 else f'{chance:.2g}'}\n")
    if answer["growth"] < 1.2:
        print(
            "The pattern hardly grows in this record, so it may be a fixed difference by place.\n"
        )
    rows = (
        [_number(time, ".10g", 9), "no cascade yet", "", ""]
        if site is None
        else [_number(time, ".10g", 9), printable(label(site)), f"{probability:.3g}", f"{size:,}"]
        for time, site, probability, size in map(dict.values, answer["history"])
    )
    print_table(["readings up to", "most probable", "probability", "90% set"], rows)


def _heading(towards: dict[str, float]) -> str:
    if "lat" in towards:
        return f"the {_COMPASS[round(atan2(towards['lon'], towards['lat']) / tau * 8) % 8]}"
    return ", ".join(f"{axis} {part:+.1f}" for axis, part in towards.items())


def _number(value: float | str, style: str, decimals: int) -> str:
    return value if isinstance(value, str) else format(float(f"{value:.{decimals}f}"), style)


def _range(ends: Row, style: str, decimals: int) -> str:
    median, low, high = (_number(value, style, decimals) for value in ends.values())
    return median if low == high else f"{median} (90%: {low} to {high})"
