"""The SMs' clock is counted before each sample, and decides which samples are kept."""

import math
from types import SimpleNamespace

import pytest
import torch

import machmeter
from machmeter.gpu.torch_private import spin
from machmeter.timing import clock, device


@pytest.fixture
def slept(monkeypatch):
    pauses = []
    scripted = SimpleNamespace(sleep=pauses.append, monotonic=lambda: math.fsum(pauses) * 1.001)
    monkeypatch.setattr(clock, "time", scripted)
    return pauses


@pytest.mark.parametrize(
    ("top", "readings", "refused"),
    [
        (1980, [1980, 1974, 1995, 1975], []),  # a step above the top is no new standard
        (1980, [1980, 1560, 1920, 1965, 1980], [1560, 1920, 1965]),
        (1980, [1980, 2010, 1995], [2010]),
        (1980, [345, 1980, 1965], [1965]),  # the GPU was idle at first
        (1980, [1980, *[1900] * 40], [1900] * 25),  # it stays low, which is waited for once
        (1980, [1980, *[2010] * 40, 1980], [2010] * 25),
        (3105, [2730, 2745, 2730, 2745], [2730]),  # this GPU never reaches its top
        (math.inf, [1410, 1410], []),
    ],
)
def test_a_sample_at_an_unusual_clock_is_refused(top, readings, refused, slept):
    watched = clock.Clock(top)
    assert [mhz for mhz in readings if not watched.accepts(mhz)] == refused
    assert len(slept) == len(refused)


def test_each_measurement_waits_once_at_most(slept):
    watched = clock.Clock(1980)
    for measurements in (1, 2):
        watched.begin_measurement()
        for mhz in (1980, 1500) * 40:
            watched.accepts(mhz)
        assert len(slept) == 25 * measurements


@pytest.mark.gpu
def test_the_clock_is_that_at_which_a_kernel_spins():
    measured = machmeter.measure(lambda: spin(1_000_000))
    assert measured.clock_mhz * measured.median == pytest.approx(1, rel=0.02)


@pytest.mark.gpu
def test_a_refused_sample_is_taken_again(monkeypatch):
    asked, x = [], torch.ones(2**20, device="cuda")

    def low_at_first():
        asked.append(clock.last_mhz())
        return asked[-1] / (2 if len(asked) <= 8 else 1)

    monkeypatch.setattr(device, "last_mhz", low_at_first)
    measured = machmeter.measure(lambda: x + 1)
    assert len(measured.samples) == 12
    assert len(asked) >= 8 + 13
    assert measured.clock_mhz >= min(asked)
