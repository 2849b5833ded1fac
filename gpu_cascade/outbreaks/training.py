"""Fit the weights of `locate` to simulated outbreaks: `python -m gpu_cascade.outbreaks.training`.

The scorer is fitted first. The blend and the limits are then fitted on fresh records, to which the
front model is also applied. No real record is used.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, chain, islice
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
from rich.progress import track
from torch import Tensor, nn

from ..errors import InputError
from ..files.layouts import Layout
from ..files.records import Record
from ..tensors import Reals
from .activity import activity_of
from .blend import opinions, scorer_inputs
from .networks import WEIGHTS, Blend, Fitted, Scorer
from .queries import Query, cases_of, read
from .search import search
from .simulated import Simulated, records
from .summaries import summarise
from .timelines import second_source, wind_around

FALSE_ALARMS = 0.025
"""The share of records that pass each limit without cause."""

Stream = Callable[[Sequence[int]], Iterator[Simulated]]

_SCORER, _BLEND, _FRONTS = (
    1,
    2,
    4,
)  # the first words of their seeds, which no benchmark or test uses
_RECORDS_A_TASK, _STATED = 200, 0.4


class Example(NamedTuple):
    inputs: tuple[Reals, Reals, Reals]
    source: int
    """-1 if there is no cascade."""
    gain_of_wind: float = np.nan
    gain_of_second: float = np.nan
    """Both are NaN where they would not be false alarms."""


def _as_given(simulated: Simulated) -> tuple[Record, Layout, Query]:
    options = simulated.options
    record = Record(None, simulated.frames, options.get("times"), None, options.get("exposure"))
    return record, Layout.of(simulated.space), Query(cumulative=options.get("cumulative"))


def for_scorer(simulated: Simulated) -> Example:
    record, layout, asked = _as_given(simulated)
    sites, guesses = read(record, layout.space, asked, np.ones(layout.space.size, bool))
    summaries = summarise(activity_of(*guesses[0]), layout.metrics()[0], sites)
    of_sites, *others = scorer_inputs(summaries)
    owner = min(summaries.cells.owners[simulated.sources], default=-1)
    return Example((of_sites.astype(np.float16), others[0], others[1]), int(owner))


def for_blend(scorer: Scorer, simulated: Simulated) -> Example:
    record, layout, asked = _as_given(simulated)
    random = np.random.default_rng(simulated.frames.size)
    if simulated.timing and simulated.scenario.spread == "front" and random.random() < _STATED:
        stated = {name: value for name, value in simulated.timing.items() if random.random() < 0.7}
        asked = asked._replace(**stated)  # type: ignore[arg-type]
    cases = cases_of(record, layout, asked, None)
    fit = search(cases, 0, lambda _: None)
    found = opinions(scorer, activity_of(cases[0].series, cases[0].family), fit)
    if not len(simulated.sources):
        return Example(found, -1)
    estimate = int(found.log_ratios.sum(1).argmax())
    of_wind = np.nan if simulated.scenario.wind else wind_around(fit, estimate)[1]
    return Example(found, int(simulated.sources[0]), of_wind, second_source(fit, estimate)[1])


def _task(
    make: Callable[[Simulated], Example], stream: Stream, count: int, seed: Sequence[int]
) -> list[Example]:
    def examples() -> Iterator[Example]:
        for simulated in stream(seed):
            try:
                yield make(simulated)
            except InputError:  # such as a record in which every reading is 1
                continue

    return list(islice(examples(), min(count, _RECORDS_A_TASK)))


def gather(
    make: Callable[[Simulated], Example], stream: Stream, count: int, *seed: int
) -> list[Example]:
    """The result does not depend on the number of processes."""
    seeds = [(*seed, k) for k in range(-(-count // _RECORDS_A_TASK))]
    os.environ["OMP_NUM_THREADS"] = "1"  # for the new processes, of which each core has one
    with get_context("spawn").Pool() as pool:
        tasks = pool.imap(partial(_task, make, stream, count), seeds)
        return list(chain.from_iterable(track(tasks, "simulating", len(seeds))))


def blend_examples(scorer: Scorer, count: int, seed: int) -> list[Example]:
    """Large fronts are rare in the simulator, but they are where the front model counts most."""
    make = partial(for_blend, scorer)
    fronts = partial(records, reuse=1, sites=1000, spread="front", curve="step")
    usual = gather(make, partial(records, reuse=1), count, _BLEND, seed)
    return usual + gather(make, fronts, count // 6, _FRONTS, seed)


def _batches(examples: list[Example], size: int) -> Iterator[tuple[Tensor, ...]]:
    """Records with about as many sites go together, so that little is padding."""
    for batch in batched(
        sorted(examples, key=lambda each: len(each.inputs[0])), size, strict=False
    ):
        by_site, shares, by_record = (
            [torch.from_numpy(each.inputs[k]) for each in batch] for k in range(3)
        )
        pad = partial(nn.utils.rnn.pad_sequence, batch_first=True)
        sources = torch.tensor([each.source for each in batch])
        yield pad(by_site), pad(shares, padding_value=-1e4), torch.stack(by_record), sources


def fit(network: nn.Module, examples: list[Example], epochs: int, rate: float) -> None:
    """By the log loss of the source, and of whether there is one."""
    torch.set_flush_denormal(True)  # the weights of padding and of far sites would be slow
    batches = list(_batches(examples, 64))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, epochs * len(batches), pct_start=0.1
    )
    order = torch.cat([torch.randperm(len(batches)) for _ in range(epochs)]).tolist()
    for by_site, shares, by_record, sources in map(batches.__getitem__, track(order, "fitting")):
        log_probs, log_odds = network(by_site.float(), shares, by_record)
        loss = nn.functional.nll_loss(log_probs, sources, ignore_index=-1, reduction="none")
        loss += nn.functional.binary_cross_entropy_with_logits(
            log_odds, (sources >= 0).float(), reduction="none"
        )
        optimiser.zero_grad()
        loss.mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2)
        optimiser.step()
        schedule.step()
    network.requires_grad_(False)


def limits(blend: Blend, examples: list[Example]) -> dict[str, float]:
    quiet = _batches([each for each in examples if each.source < 0], 64)
    values = {
        "log_odds": torch.cat([blend(*batch[:3]).log_odds for batch in quiet]).tolist(),
        "gain_of_wind": [each.gain_of_wind for each in examples],
        "gain_of_second": [each.gain_of_second for each in examples],
    }
    return {name: float(np.nanquantile(x, 1 - FALSE_ALARMS)) for name, x in values.items()}


def main(
    out: Path = WEIGHTS,
    seed: int = 0,
    scorer_records: int = 80_000,
    blend_records: int = 2400,
    epochs: int = 8,
) -> None:
    """Simulate outbreaks, fit the weights to them, and save those."""
    torch.manual_seed(seed)
    examples = gather(for_scorer, partial(records, reuse=8), scorer_records, _SCORER, seed)
    scorer = Scorer(examples[0].inputs[0].shape[1], len(examples[0].inputs[2]))
    fit(scorer, examples, epochs, 4e-3)
    examples = blend_examples(scorer, blend_records, seed)
    fit(blend := Blend(len(examples[0].inputs[2])), examples, 4 * epochs, 1e-2)
    Fitted(scorer, blend, limits(blend, examples)).save(out)


if __name__ == "__main__":
    typer.run(main)
