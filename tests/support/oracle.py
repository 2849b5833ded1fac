"""Slow, direct versions of the algorithms, which share no code with the package."""

import math

import numpy as np


def sites(shape):
    return np.indices(shape).reshape(len(shape), -1).T


def distances(shape, periodic=False, centres=None):
    """[centres, sites]."""
    every = sites(shape)
    gaps = np.abs((every if centres is None else np.asarray(centres))[:, None] - every[None])
    return (np.minimum(gaps, np.array(shape) - gaps) if periodic else gaps).sum(-1)


def ball_sum(field, radius, periodic=False):
    """Correctly rounded."""
    values = np.asarray(field, float).ravel()
    balls = distances(field.shape, periodic) <= radius
    return np.array([math.fsum(values[ball]) for ball in balls]).reshape(field.shape)


def posteriors(log_ratios, periodic=False, prior=None, radii=None):
    """The posterior after each of the frames [time, *lattice], summed in exact integers."""
    shape, unit = log_ratios.shape[1:], 2**80
    apart = distances(shape, periodic)
    prior = np.ones(len(apart)) if prior is None else np.asarray(prior, float).ravel()
    possible = np.flatnonzero(prior)
    totals = np.array([int(math.log(prior[u]) * unit) for u in possible], object)
    for time, frame in enumerate(log_ratios):
        exact = np.array([int(x * unit) for x in np.nan_to_num(frame.ravel()).tolist()], object)
        radius = time if radii is None else radii[time]
        totals = totals + np.array([exact[apart[u] <= radius].sum() for u in possible], object)
        probs = np.zeros(len(apart))
        probs[possible] = np.exp(((totals - totals.max()) / unit).astype(float))
        yield (probs / probs.sum()).reshape(shape)


def expected_squared_distance(probs, point, periodic=False):
    gaps = np.abs(sites(probs.shape) - point)
    if periodic:
        gaps = np.minimum(gaps, np.abs(np.array(probs.shape) - gaps))
    return probs.ravel() @ (gaps**2).sum(1)


def least_squared_distance(probs, periodic=False):
    """The variance. On a circle, the best mean is that of some unrolling."""
    total = 0.0
    for axis, side in enumerate(probs.shape):
        marginal = np.moveaxis(probs, axis, 0).reshape(side, -1).sum(1)
        places = np.arange(side)
        rolls = [np.roll(marginal, k) for k in range(side if periodic else 1)]
        total += min(p @ (places - p @ places) ** 2 for p in rolls)
    return total


def total_variation(p, q):
    return np.abs(np.asarray(p, float) - q).sum() / 2
