"""Monte Carlo on lattices, and the stopping rules."""

from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import torch
from baselines import sums, trials
from contests import Part, Row, assert_same_mean, contest, sides
from timing import warm_time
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
from gpu_cascade.kernels import Backend
from gpu_cascade.stopping import FixedTime, VarianceRule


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
    aim, units = 10 if experiment in USUAL else 1, (experiment.seeds,) * 2
    return contest(ours, f"chunks of {chunk}", theirs, aim, units)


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


class _Throughout:
    """Asks a rule at every frame up to a time, so that two rules are timed on the same frames."""

    site_cost = 1.0

    def __init__(self, rule: Any, time: int) -> None:
        self.rule, self.due = rule, FixedTime(time)

    def __call__(self, posterior: Any) -> Tensor:
        self.rule(posterior)
        return self.due(posterior)


def deciding(experiment: Experiment) -> Row:
    model = experiment.model() | {"device": "cpu"}
    run, rule = (
        partial(monte_carlo, **model, trials=experiment.trials),
        fit_optimal(**model, site_cost=0.3, paths=5000),
    )
    time = int(run(rule=rule).stop_time.median())
    ours, theirs = (partial(run, rule=_Throughout(x, time)) for x in (rule, VarianceRule(0.3)))
    assert ours().estimate.equal(theirs().estimate)
    return contest(ours, "T+ on the same frames", theirs, 1 / 1.2)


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


def rules() -> Part:
    jobs = {"fit_optimal": fitting, "the fitted rule": deciding, "compare, 4 rules": comparing}
    return ((f"{name}: {each}", partial(job, each)) for name, job in jobs.items() for each in RULED)
