import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import fftconvolve

from gpu_cascade import InputError, ball_sum
from tests.support import oracle

shapes = st.one_of(
    st.tuples(st.integers(1, 300)),
    st.tuples(st.integers(1, 12), st.integers(1, 45)).flatmap(st.permutations).map(tuple),
    st.tuples(st.integers(1, 26), st.integers(1, 26)),
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 11)),
)


def noise(*shape, seed=0, dtype=torch.float64):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape)).to(dtype)


def on(path, field, radius, ndim=2, **options):
    return ball_sum(field.to(path.device), radius, ndim, backend=path.backend, **options).cpu()


@settings(max_examples=250)
@given(shapes, st.integers(0, 105), st.booleans(), st.sampled_from([torch.float32, torch.float64]))
def test_equals_the_oracle(path, shape, percent, periodic, dtype):
    radius = percent * sum(shape) // (200 if periodic else 100)
    field = noise(*shape, seed=radius, dtype=dtype)
    found = on(path, field, radius, len(shape), periodic=periodic)
    scale = oracle.ball_sum(field.abs().numpy(), radius, periodic)
    error = np.abs(found.numpy() - oracle.ball_sum(field.numpy(), radius, periodic))
    assert found.dtype == dtype
    assert (error <= 8 * torch.finfo(dtype).eps * scale).all()


@pytest.mark.parametrize(
    ("shape", "radius"),
    [
        *[((270_001,), radius) for radius in (2, 9, 3000)],
        *[((331, 1013), radius) for radius in (0, 1, 3, 4, 37, 400)],
        *[((3, 70_000), 50), ((90_000, 2), 50), ((1, 900, 1), 7), ((600, 1, 301), 11)],
        *[((61, 67, 71), radius) for radius in (1, 3, 4, 13)],
        ((23, 19, 29), 40),
        *[((3, 131, 127), 13), ((131, 2, 127), 9), ((131, 127, 5), 21)],
    ],
)
def test_large_fields_equal_an_fft_on_any_threads(path, threads, shape, radius):
    field = noise(*shape)
    steps = np.ix_(*(np.arange(-min(radius, n - 1), min(radius, n - 1) + 1) for n in shape))
    expected = fftconvolve(field.numpy(), sum(map(np.abs, steps)) <= radius, mode="same")
    threads(1)
    alone = on(path, field, radius, len(shape))
    threads(3)
    assert torch.equal(on(path, field, radius, len(shape)), alone)
    np.testing.assert_allclose(alone, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "radius"), [((400, 700), 9), ((64, 70, 66), 5), ((299_999,), 40)]
)
def test_a_large_torus_equals_the_middle_of_its_tiling(path, shape, radius):
    field = noise(*shape)
    tiled = torch.from_numpy(np.pad(field.numpy(), radius, mode="wrap"))
    expected = on(path, tiled, radius, len(shape))[(slice(radius, -radius),) * len(shape)]
    torch.testing.assert_close(on(path, field, radius, len(shape), periodic=True), expected)


@pytest.mark.parametrize("spike", [1e9, -1e30, math.inf, math.nan])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("shape", "radius"), [((90,), 9), ((31, 33), 2), ((31, 33), 8), ((11,) * 3, 4)]
)
def test_a_spike_stays_inside_its_balls(path, spike, dtype, shape, radius):
    field, place = noise(*shape, dtype=dtype), tuple(side // 3 for side in shape)
    clean = oracle.ball_sum(field.numpy(), radius)
    field[place] = spike
    found = on(path, field, radius, len(shape)).numpy()
    holds = oracle.distances(shape, centres=[place]).reshape(shape) <= radius
    np.testing.assert_allclose(found[~holds], clean[~holds], atol=100 * torch.finfo(dtype).eps)
    np.testing.assert_allclose(found[holds], spike, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-300, 1e-30, 1e30, 1e300])
def test_any_scale_keeps_its_digits(path, scale):
    field = noise(20, 23)
    torch.testing.assert_close(on(path, field * scale, 6) / scale, on(path, field, 6))


def test_far_tails_keep_their_digits(path):
    field = torch.exp(-torch.arange(25.0, dtype=torch.float64).square())[:, None].expand(25, 9)
    np.testing.assert_allclose(on(path, field, 5), oracle.ball_sum(field.numpy(), 5), rtol=1e-13)


def test_batches_and_strides_are_followed_and_the_input_is_kept(path):
    field = noise(13, 2, 24, 3).permute(3, 1, 0, 2)[..., ::2]
    before = field.clone()
    found = on(path, field, 5)
    assert torch.equal(field, before)
    np.testing.assert_allclose(found[2, 1], oracle.ball_sum(field[2, 1].numpy(), 5), atol=1e-13)
    assert on(path, field[:0], 5).shape == (0, 2, 13, 12)


@pytest.mark.parametrize("shape", [(1, 5), (1, 1)])
@pytest.mark.parametrize("radius", [0, 1, 99])
def test_the_result_is_never_the_input(path, shape, radius):
    field = torch.ones(shape, device=path.device)
    ball_sum(field, radius, backend=path.backend).zero_()
    assert field.all()


@pytest.mark.parametrize(
    ("dtype", "result"),
    [(torch.bool, torch.int64), (torch.uint8, torch.int64), (torch.bfloat16, torch.bfloat16)],
)
def test_narrow_types_do_not_overflow(path, dtype, result):
    found = on(path, torch.ones(41, 41, dtype=dtype), 15)
    assert found.dtype == result
    assert found[20, 20] == torch.tensor(481).to(result)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("radius", [1, 4, 50])
def test_derivatives_of_every_kind(path, periodic, radius):
    def function(field):
        return ball_sum(field, radius, periodic=periodic, backend=path.backend)

    field = noise(4, 7).to(path.device).requires_grad_()
    assert torch.autograd.gradcheck(function, field, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, field)
    balls = torch.from_numpy(oracle.distances((4, 7), periodic) <= radius).double()
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(jacobian(function)(field).view(28, 28).cpu(), balls)


def test_a_result_with_gradients_can_be_changed_in_place():
    field = torch.ones(3, 3, requires_grad=True)
    ball_sum(field, 1).mul_(2).sum().backward()
    assert field.grad[1, 1] == 10


def test_vmap(path):
    fields = noise(9, 3, 11, 2).to(path.device)
    inner = torch.vmap(lambda field: ball_sum(field, 4, backend=path.backend), in_dims=1)
    found = torch.vmap(inner, in_dims=3)(fields)
    torch.testing.assert_close(found, ball_sum(fields.permute(3, 1, 0, 2), 4))


def test_compiles_as_one_graph(path):
    def loss(fields, radius):
        direct = ball_sum(fields.sin(), radius, backend=path.backend)
        return (direct * torch.vmap(lambda field: ball_sum(field, 1))(fields)).sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for radius, side in [(2, 9), (5, 12), (6, 13)]:
        fields = noise(2, side, 11).to(path.device).requires_grad_()
        values = [function(fields, radius) for function in (compiled, loss)]
        torch.testing.assert_close(*values)
        torch.testing.assert_close(*(torch.autograd.grad(value, fields) for value in values))


def test_compiled_transforms_keep_their_derivatives():
    def derivatives(field):
        _, forward = torch.func.jvp(lambda x: ball_sum(x, 2), (field,), (field,))
        _, batched = torch.func.jvp(torch.vmap(lambda x: ball_sum(x, 2)), *[(field[None],)] * 2)
        return forward, batched[0], torch.func.grad(lambda x: (ball_sum(x, 2) * field).sum())(field)

    field = noise(7, 8)
    for found in torch.compile(derivatives, fullgraph=True, backend="aot_eager")(field):
        torch.testing.assert_close(found, ball_sum(field, 2))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((torch.ones(3, 3), -1), {}, "radius must be a whole number"),
        ((torch.ones(3, 3), 1.5), {}, "radius must be a whole number"),
        ((torch.ones(3), 1), {}, "needs 2 axes"),
        ((torch.ones(3, 3), 1, 4), {}, "ndim must be"),
        ((torch.ones(3, 3, dtype=torch.complex64), 1), {}, "must be real"),
        ((torch.ones(3, 3), 1), {"backend": "cuda"}, "backend must be"),
        ((torch.ones(()).expand(10**6, 10**6), 1), {}, "GiB of memory"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(InputError, match=message):
        ball_sum(*arguments, **options)


@pytest.mark.parametrize("radius", [8, 20, 30, 150])
@pytest.mark.parametrize("kind", ["noise", "constant", "whole numbers"])
def test_even_float32_fields_are_summed_to_float32_accuracy(path, kind, radius):
    """The small balls take the tuned path's 32-bit sums. Errors must grow as noise does."""
    field = {
        "noise": noise(301, 303),
        "constant": torch.full((301, 303), 0.1),
        "whole numbers": noise(301, 303).abs().ceil(),
    }[kind].float()
    expected, size = ball_sum(field.double(), radius), ball_sum(field.double() ** 2, radius).sqrt()
    limit = 0 if kind == "whole numbers" else 2e-5 * size + 1e-6 * expected.abs()
    assert ((on(path, field, radius) - expected).abs() <= limit).all()


@pytest.mark.parametrize("loud", [np.s_[:, 15], np.s_[:, 8:], np.s_[20:], np.s_[3, 3]])
@pytest.mark.parametrize("level", [1e3, 1e6])
def test_loud_patterns_do_not_drown_quiet_balls(path, loud, level):
    field = torch.full((40, 16), 0.1)
    field[loud] = level
    for radius in (4, 8):
        np.testing.assert_allclose(
            on(path, field, radius), oracle.ball_sum(field.numpy(), radius), rtol=1e-6
        )
