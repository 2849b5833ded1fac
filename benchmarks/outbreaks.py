"""`locate`, with nothing stated, on cascades that break the model. Prints a Markdown table."""

import argparse

import numpy as np
from cascades import FAMILIES, SIDE, simulate

from gpu_cascade import Lattice, locate


def judge(family: str, seed: int, noisy: bool) -> list[float]:
    sample = simulate(family, seed, noisy)
    found = locate(sample.frames, Lattice((SIDE, SIDE)))
    inside = found.credible_set(0.9).numpy()
    errors = (np.linalg.norm(x - sample.source) for x in (found.mode.numpy(), sample.first_signs))
    return [inside[*sample.source], inside.sum(), *errors, found.cascade_probability > 0.5]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000, help="lower ones set the constants")
    parser.add_argument("--clean", action="store_true", help="with nearly noiseless signals")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    print("| Family | Coverage | Median set | Mean set | Error | Centroid's | Cascade claimed |")
    print(f"|---|{'--:|' * 6}")
    for family in (*FAMILIES, "noise"):
        results = np.array([judge(family, seed, not arguments.clean) for seed in seeds])
        covered, size, error, centroid, claimed = results.mean(0)
        sets = f"{covered:.3f} | {np.median(results[:, 1]):.0f} | {size:.0f}"
        print(f"| {family} | {sets} | {error:.2f} | {centroid:.2f} | {claimed:.3f} |", flush=True)


if __name__ == "__main__":
    main()
