"""Certify the fitted rule over a grid of settings. Prints a Markdown table."""

from math import sqrt
from typing import Any, NamedTuple

from gpu_cascade import (
    Bernoulli,
    Gaussian,
    Lattice,
    Poisson,
    certify,
    compare,
    fit_optimal,
    monte_carlo,
)
from gpu_cascade.stopping import FixedTime, VarianceRule
from gpu_cascade.tracking.posterior import Objective

SIGNALS = {  # weak, middling, strong
    "Gaussian": [Gaussian(0, mean) for mean in (0.1, 0.35, 1)],
    "Bernoulli": [Bernoulli(0.2, p) for p in (0.25, 0.4, 0.8)],
    "Poisson": [Poisson(2, rate) for rate in (2.2, 2.7, 4.5)],
}
STRENGTHS = "weak", "middling", "strong"


class Setting(NamedTuple):
    shape: tuple[int, ...]
    radius: int | None  # of the prior; None for a uniform one
    family: str
    strength: int
    cost: float | None  # None for the cost at which stopping at once ties with going on
    periodic: bool = False
    objective: Objective = "squared"

    def model(self) -> dict[str, Any]:
        space = Lattice(self.shape, self.periodic)
        prior = self.radius and space.ball([side // 2 for side in self.shape], self.radius)
        return {"space": space, "signal": SIGNALS[self.family][self.strength], "prior": prior}

    def label(self) -> str:
        prior = (
            f"prior radius {self.radius}"
            if self.radius
            else "torus"
            if self.periodic
            else "borders"
        )
        loss = ", distance" * (self.objective == "distance")
        return f"{len(self.shape)}-D, {prior}{loss} | {STRENGTHS[self.strength]} {self.family}"


PLANE, SOLID = (121, 121), (61, 61, 61)
COSTS = [(0.01, None, 10), (None, 0.1, 1), (0.1, 1, None)]  # for each family, by strength
GRID = [
    *(
        Setting(shape, radius, family, strength, cost)
        for shape, radius, turn in [(PLANE, 15, 0), (SOLID, 6, 1)]
        for k, family in enumerate(SIGNALS)
        for strength, cost in enumerate(COSTS[(k + turn) % 3])
    ),
    Setting(PLANE, 30, "Gaussian", 2, 10),
    Setting(PLANE, 10, "Gaussian", 0, 1),
    Setting(PLANE, 3, "Bernoulli", 1, 0.01),
    Setting(SOLID, 10, "Poisson", 2, 0.01),
    Setting((21, 21), None, "Gaussian", 0, None),
    Setting((21, 21), None, "Bernoulli", 1, 0.1),
    Setting((9, 9, 9), None, "Poisson", 1, None),
    Setting((21, 21), None, "Poisson", 1, None, periodic=True),
    Setting(PLANE, 15, "Gaussian", 1, None, objective="distance"),
    Setting(SOLID, 6, "Bernoulli", 2, 0.01, objective="distance"),
]


def tying_cost(setting: Setting) -> float:
    low, high, model = 1e-3, 1e2, setting.model()
    for _ in range(12):
        cost = sqrt(low * high)
        rule = fit_optimal(**model, site_cost=cost, objective=setting.objective, paths=4000, seed=9)
        at_once = (monte_carlo(**model, rule=rule, trials=400, seed=9).stop_time == 0).sum() > 200
        low, high = (low, cost) if at_once else (cost, high)
    return cost


def main() -> None:
    """The excesses are of another rule's risk over the fitted one's, on the same paths."""
    print("| lattice | signal | c | stops at once | risk | gap | T+ | best fixed time |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for setting in GRID:
        model = setting.model()
        costs = {"site_cost": setting.cost or tying_cost(setting), "objective": setting.objective}
        found = certify(**model, rule=(rule := fit_optimal(**model, **costs)))
        times = {t: FixedTime(t, **costs) for t in range(found.trials.stop_time.max() + 1)}
        rules = {"fitted": rule, "T+": VarianceRule(**costs)} | times
        table = compare(**model, rules=rules, trials=20_000).table()
        rivals = table.iloc[1], table.loc[table.risk[2:].idxmin()]
        risk, at_once = found.risk.mean, (found.trials.stop_time == 0).double().mean()
        excesses = " | ".join(f"{x.excess / risk:.3%} ± {x.excess_se / risk:.3%}" for x in rivals)
        cost = f"{costs['site_cost']:.3g}" + ", a tie" * (setting.cost is None)
        cells = cost, f"{at_once:.0%}", f"{risk:.4g}", f"{found.gap:.2%}", excesses
        print(f"| {setting.label()} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
