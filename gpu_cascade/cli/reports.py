"""What `simulate` prints and saves."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..intervals import summary_row
from ..stopping import ConfidenceRule, FixedTime, LookaheadRule, Rule
from ..stopping.certificate import Certificate
from ..stopping.results import Trials
from . import options
from .output import Row, counted, heading, print_json, print_table, printable, save_csv

if TYPE_CHECKING:
    import pandas as pd


class Outputs(NamedTuple):
    json: bool
    csv: Path | None
    plot: Path | None


def report_one(result: Trials | Certificate, rule: Rule, point: Row, to: Outputs) -> None:
    trials = result.trials if isinstance(result, Certificate) else result
    row, notes = point | summary_row(result), []
    if isinstance(result, Certificate):
        row["gap"] = result.gap
        low, high = result.interval
        notes.append(
            f"This rule's risk, and the least of any rule that stops by time {trials.horizon}, "
            f"lie between {low:,.3f} and {high:,.3f}: a gap of {result.gap:.1%}."
        )
    if isinstance(rule, ConfidenceRule):
        row["miss_rate"] = trials.miss_rate
        notes.append(
            f"In {row['miss_rate']:.2%} of trials the source was more than "
            f"{counted(rule.distance, 'step')} from the estimate; alpha is {rule.alpha:.2%}."
        )
    if isinstance(rule, FixedTime | LookaheadRule):
        row["rule"] = f"{'fixed' if isinstance(rule, FixedTime) else 'lookahead'}:{rule.time}"
    if trials.unfinished:
        notes.append(_unfinished(trials.unfinished, f", time {trials.horizon}"))

    if to.json:
        print_json(row | {"objective": trials.objective, "horizon": trials.horizon})
    else:
        model = options.parse_signal(point["signal"])
        loss = "squared error" if trials.objective == "squared" else "distance"
        print(f"{counted(len(trials), 'trial')} on {point['shape']} sites, with {model}.")
        cost = f"{loss} + {trials.site_cost:g} for each affected site"
        print(f"Rule: {printable(str(row['rule']))}. The risk is {cost}.\n")
        lines = (
            [heading(name), f"{mean:,.3f}", f"{low:,.3f} to {high:,.3f}" * (len(trials) > 1)]
            for name, (mean, _, low, high) in trials.summary().items()
        )
        print_table(["", "mean", "95% interval"], lines)
        print(*(f"\n{note}\n" for note in notes), sep="", end="")
    if to.csv:
        save_csv([row], to.csv)
    if to.plot:
        from .plots import draw_trials, save

        save(draw_trials(trials), to.plot)


def report_sweep(table: "pd.DataFrame", varied: list[str], objective: str, to: Outputs) -> None:
    import pandas as pd

    rows = table.to_dict("records")
    if to.json:
        print_json({"rows": rows})
    else:
        print(f"{counted(rows[0]['trials'], 'trial')} of each of {len(rows)} settings.\n")
        means = (
            "risk",
            "risk_se",
            "stop_time",
            "squared_error" if objective == "squared" else "distance",
        )
        formats = dict.fromkeys(varied, "") | dict.fromkeys(means, ",.3f")
        formats |= {"lower_bound": ",.3f"} if "lower_bound" in table else {}
        if unfinished := int(table["unfinished"].sum()):
            formats["unfinished"] = ","
        lines = (
            [
                "" if pd.isna(row[k]) else printable(format(row[k], spec))
                for k, spec in formats.items()
            ]
            for row in rows
        )
        print_table(list(map(heading, formats)), lines)
        if unfinished:
            print(f"\n{_unfinished(unfinished)}")
    if to.csv:
        save_csv(table, to.csv)
    if to.plot:
        from .plots import draw_sweep, save

        save(draw_sweep(table, varied), to.plot)


def _unfinished(count: int, when: str = "") -> str:
    return (
        f"{counted(count, 'trial')} had not stopped at the horizon{when}. "
        "The means include their values at that time."
    )
