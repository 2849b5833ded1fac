"""Monte Carlo on lattices, and the stopping rules."""

from functools import cache, partial
from math import prod
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from baselines import sums, trials
from contests import PLAIN_AIM, Part, Row, assert_same_mean, contest, sides
from timing import seconds, warm_time
from torch import Tensor
from torch.distributions import Gamma, Laplace

from gpu_cascade import (
    Bernoulli,
    Gaussian,
    Lattice,
    Poisson,
    Trials,
    compare,
    fit_optimal,
    monte_carlo,
)
from gpu_cascade.kernels import Backend, threads
from gpu_cascade.stopping import VarianceRule


class Experiment(NamedTuple):
    shape: tuple[int, ...]
    radius: int | None  # of the prior; None for a uniform one
    signal: tuple[Any, ...]  # a family, and its parameter before and after arrival
    trials: int
    periodic: bool = False
    seeds: int = 1  # a few trials stop at times that vary too much, so they need several

    def __str__(self) -> str:
        where = "uniform prior" if self.radius is None else f"prior radius {self.radius}"
        signal = "{} {:g} to {:g}".format(*self.signal)
        lattice = sides(self.shape) + " torus" * self.periodic
        return f"{lattice}, {where}, {signal}, trials {self.trials:,}"

    def signals(self) -> tuple[Any, trials.Noise]:
        family, *values = self.signal
        match family:
            case "Gaussian":
                return Gaussian(*values), trials.gaussian(values[1])
            case "Bernoulli":
                return Bernoulli(*values), trials.bernoulli(*values)
            case "Poisson":
                return Poisson(*values), trials.poisson(*values)
        kind = {"torch Laplace": Laplace, "torch Gamma": Gamma}[family]
        pair = tuple(kind(float(value), 1.0, validate_args=False) for value in values)
        return pair, trials.distributions(*pair)

    def model(self) -> dict[str, Any]:
        space, middle = Lattice(self.shape, self.periodic), [side // 2 for side in self.shape]
        prior = None if self.radius is None else space.ball(middle, self.radius)
        return {"space": space, "signal": self.signals()[0], "prior": prior, "progress": False}


def gaussian(
    shape: tuple[int, ...], radius: int | None, shift: float, count: int, **rest: Any
) -> Experiment:
    return Experiment(shape, radius, ("Gaussian", 0, shift), count, **rest)


USUAL = [
    gaussian((101, 101), 30, 1.0, 10_000),
    gaussian((101, 101), 30, 0.5, 10_000),
    gaussian((101, 101), 10, 0.1, 10_000),
    gaussian((601, 601), 200, 0.25, 200),
    gaussian((101, 101), None, 0.5, 4000),
    gaussian((61, 61, 61), 10, 0.5, 4000),
    gaussian((121, 121, 121), 40, 0.25, 100),
    gaussian((31, 31, 31), None, 0.5, 2000),
    gaussian((190, 190), None, 0.15, 96),
    gaussian((50, 50), None, 0.6, 3000),
    gaussian((40, 40, 40), None, 0.1, 48),
]
ODD = [
    gaussian((101, 101), 30, 0.5, 30, seeds=50),
    gaussian((101, 101), 30, 0.5, 1, seeds=50),
    gaussian((2003,), None, 0.7, 1009),
    gaussian((5, 1009), None, 0.5, 1009),
    gaussian((1009, 5), None, 0.5, 1009),
    gaussian((67, 59), None, 0.4, 2003, periodic=True),
    gaussian((19, 23, 17), None, 0.4, 1009, periodic=True),
    Experiment((97, 89), 23, ("Bernoulli", 0.1, 0.3), 5003),
    Experiment((97, 89), 23, ("Poisson", 2, 3), 2003),
    Experiment((97, 89), 23, ("Poisson", 40, 44), 1009),
    Experiment((97, 89), 23, ("Poisson", 900, 920), 1009),
    Experiment((97, 89), 23, ("torch Laplace", 0, 0.7), 1009),
    Experiment((97, 89), 23, ("torch Gamma", 2, 3), 1009),
]
RULED = [
    gaussian((121, 121), 30, 0.35, 50_000),
    gaussian((121, 121), 10, 0.1, 2000),
    Experiment((61, 61, 61), 10, ("Bernoulli", 0.2, 0.4), 10_000),
    Experiment((41, 41), None, ("Poisson", 2, 2.7), 10_000),
]


@cache
def _plain(experiment: Experiment, device: str) -> tuple[int, Any]:
    shape, radius, _, count, periodic, seeds = experiment
    plain = trials.MonteCarlo(
        shape, radius, experiment.signals()[1], periodic, torch.device(device)
    )

    def run(chunk: int) -> list[Tensor]:
        return [plain.run(count, chunk, seed).cpu() for seed in range(seeds)]

    chunks = sums.chunk_sizes(count, prod(plain.shape), plain.device)
    chunk = min(chunks, key=lambda size: warm_time(partial(run, size), 0))
    return chunk, partial(run, chunk)


def simulating(experiment: Experiment, device: str = "cpu", backend: Backend = "auto") -> Row:
    options = experiment.model() | {"trials": experiment.trials, "device": device}
    chunk, theirs = _plain(experiment, device)

    def ours() -> list[Trials]:
        return [monte_carlo(**options, seed=k, backend=backend) for k in range(experiment.seeds)]

    assert_same_mean(torch.cat([run.expected_cost for run in ours()]), torch.cat(theirs())[:, 0])
    aim = PLAIN_AIM if backend == "torch" else _aim(experiment)
    return contest(ours, f"chunks of {chunk}", theirs, aim, (experiment.seeds,) * 2)


def _aim(experiment: Experiment) -> int:
    if experiment in USUAL:
        return 10
    if experiment.periodic or experiment.signal[0] == "Poisson":
        return 6
    return 2 if experiment.signal[0] == "Gaussian" else 1


def scaling(experiment: Experiment) -> Row:
    """A long run on all the threads, beside the same on one."""
    options = experiment.model() | {"trials": 10 * experiment.trials, "device": "cpu"}
    every = torch.get_num_threads()

    def run(count: int) -> Tensor:
        torch.set_num_threads(count)
        try:
            return monte_carlo(**options).estimate
        finally:
            torch.set_num_threads(every)

    assert run(every).equal(run(1))
    return contest(partial(run, every), "one thread", partial(run, 1), 0.9 * every)


def serial_share(experiment: Experiment) -> Row:
    """The time of a long run that lies outside the threads' work, beside the whole."""
    options = experiment.model() | {"trials": 10 * experiment.trials, "device": "cpu"}
    shared = list[float]()

    def timed(*arguments: Any) -> None:
        shared.append(seconds(partial(threads.together, *arguments)))

    def run() -> tuple[float, float]:
        shared.clear()
        whole = seconds(partial(monte_carlo, **options))
        return whole, whole - sum(shared)

    with patch("gpu_cascade.kernels.cpu.trials.together", timed):
        return Row("the whole run", *min(run() for _ in range(3)), 1 / 0.03)


def fitting(experiment: Experiment) -> Row:
    model = experiment.model() | {"device": "cpu"}
    ours = partial(fit_optimal, **model, site_cost=0.3, paths=experiment.trials)
    theirs = partial(
        monte_carlo, **model, rule=VarianceRule(0.3, tight=True), trials=experiment.trials
    )
    rules = {"tight": theirs.keywords["rule"], "fitted": ours()}
    fitted = compare(**model, rules=rules, trials=2000).table().iloc[1]
    assert fitted.excess <= 4 * fitted.excess_se + 1e-3 * fitted.risk
    return contest(ours, "simulating its paths", theirs, 1 / 2)


def deciding(experiment: Experiment) -> Row:
    """The time for a thousand frames. Later frames are wider, so the comparison is rough."""
    model = experiment.model() | {"device": "cpu"}
    rules = fit_optimal(**model, site_cost=0.3, paths=5000), VarianceRule(0.3)
    ours, theirs = (partial(monte_carlo, **model, rule=x, trials=experiment.trials) for x in rules)
    frames = [int((run().stop_time + 1).sum()) // 1000 for run in (ours, theirs)]
    return contest(ours, "T+", theirs, 1 / 1.2, (frames[0], frames[1]))


def comparing(experiment: Experiment) -> Row:
    options = experiment.model() | {"trials": experiment.trials // 5, "device": "cpu"}
    rules = {cost: VarianceRule(cost) for cost in (0.1, 0.3, 1, 3)}
    ours = partial(compare, **options, rules=rules)

    def theirs() -> list[Trials]:
        return [monte_carlo(**options, rule=rule) for rule in rules.values()]

    assert [result.risk for result in ours().values()] == [result.risk for result in theirs()]
    return contest(ours, "a run for each rule", theirs)


def monte_carlos() -> Part:
    yield from ((f"monte_carlo: {each}", partial(simulating, each)) for each in USUAL + ODD)
    plain = gaussian((97, 89), 23, 0.5, 1009)
    yield f'monte_carlo, backend="torch": {plain}', partial(simulating, plain, backend="torch")


def thread_use() -> Part:
    jobs = {"all threads": scaling, "serial part": serial_share}
    runs = USUAL[1], USUAL[2], USUAL[4], USUAL[5]
    return ((f"{name}: {each}", partial(job, each)) for name, job in jobs.items() for each in runs)


def rules() -> Part:
    jobs = {"fit_optimal": fitting, "the fitted rule": deciding, "compare, 4 rules": comparing}
    return ((f"{name}: {each}", partial(job, each)) for name, job in jobs.items() for each in RULED)
