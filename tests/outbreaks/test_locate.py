import numpy as np
import pytest
import torch

from gpu_cascade import InputError, Lattice, LogRatio, locate
from tests.support import oracle

FRAMES = np.random.default_rng(0).normal(size=(4, 30))


def run(frames=FRAMES, **options):
    stated = {"signal": LogRatio(), "onset": 0, "speed": 1, "front": "sharp"}
    return locate(frames, Lattice(30), **stated | options)


def test_frames_are_taken_in_order_of_time_from_the_onset_on():
    found = run(iter(FRAMES), times=[2020, 2013, 2016, 2014.5], onset=2014, speed=1.5)
    expected = list(oracle.posteriors(FRAMES[[3, 2, 0]], radii=[0, 3, 9]))[-1]
    assert oracle.total_variation(found.probs, expected) < 1e-12


@pytest.mark.parametrize("day", range(1, 9))
def test_rounded_times_lose_no_step(day):
    assert run(FRAMES[:1], times=[2014 + day / 365], onset=2014, speed=365).radius == day
    assert run(FRAMES[:1], times=torch.tensor([day / 10]), speed=10).radius == day


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, 2]}, "4 frames but 2 times"),
        ({"times": [5, 7, 7, 8]}, "several frames have the time 7"),
        ({"times": [1, 2, 3, np.nan]}, "each time must be a finite number"),
        ({"onset": 4}, "no readings at or after the onset"),
        ({"frames": np.where(FRAMES[2, 5] == FRAMES, np.inf, FRAMES)}, r"index \(2, 5\)"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        run(**options)
