"""The step detector, on seeded series. `make steps` gives its error rates from more of them."""

import math
import random
import statistics
from dataclasses import replace

import pytest
from studies.steps import (
    FLEETS,
    PLANTS,
    false_steps,
    made_up,
    on_a_fleet,
    on_one_gpu,
    places_in,
    share_found,
)

from machmeter.core.flags import OVERLAP
from machmeter.results.points import points_of
from machmeter.results.record import Record, job_named
from machmeter.results.steps import WINDOW, find_steps


def places(times, method="graph"):
    return [step.at for step in find_steps(on_one_gpu(times, [method] * len(times))).within]


@pytest.mark.parametrize("name", [name for name in PLANTS if "next commit" not in name])
def test_99_in_100_steps_are_found_at_their_commit(name):
    assert share_found(name, random.Random(0), 300) >= 0.99


def test_a_slowdown_of_one_commit_is_found_from_2_percent():
    assert share_found("undone by the next commit", random.Random(0), 200, size=0.02) >= 0.99


@pytest.mark.parametrize(
    ("commits", "noise", "method"),
    [(200, 0.002, "graph"), (5, 0.01, "graph"), (20, 0.05, "host")],
    ids=["steady", "a short history on a noisy GPU", "the host clock"],
)
def test_there_is_under_one_false_step_in_100_series(commits, noise, method):
    assert false_steps(random.Random(0), 1000, commits, noise, method) < 1


@pytest.mark.parametrize("name", [name for name in FLEETS if "wander" in name])
def test_on_a_fleet_95_in_100_steps_of_2_percent_are_blamed_on_their_commit(name):
    right, false = on_a_fleet(FLEETS[name], random.Random(0), 300)
    assert right >= 0.95
    assert false < 1


def test_what_a_row_is_said_to_show_it_does_show():
    chance = random.Random(0)
    quiet = [made_up({}, chance, 50, 0.03, "host") for _ in range(20)]
    size = statistics.median(find_steps(each).least_visible for each in quiet)
    rows = [made_up({49: math.log1p(size)}, chance, 50, 0.03, "host") for _ in range(200)]
    assert sum(49 in each for each in places_in(rows)) >= 180


@pytest.mark.parametrize("at", [WINDOW - 1, WINDOW, WINDOW + 1, 2 * WINDOW])
def test_a_step_is_placed_rightly_where_two_windows_meet(at):
    assert places_in([made_up({at: 0.03}, random.Random(at), 2 * WINDOW + 1)]) == [{at}]


@pytest.mark.parametrize(
    ("times", "method", "found"),
    [
        ([1.0] * 50, "graph", []),
        ([1.0] * 25 + [1.01] * 25, "graph", [25]),
        ([1.0] * 25 + [1.004] * 25, "graph", []),
        ([1.0, 1.03], "graph", [1]),
        ([1.0, 1.0, 1.1], "graph", [2]),
        ([1.0, 1.2], "host", []),
        ([1.0, 2.0], "host", [1]),
        ([5e-6, 5.15e-6], "stream", []),
        ([5e-4, 5.15e-4], "stream", [1]),
    ],
)
def test_a_short_or_noiseless_series_is_judged_by_its_timer(times, method, found):
    assert places(times, method) == found


def test_a_row_that_wavers_into_single_calls_has_no_step():
    """These are the times of one RMSNorm kernel on an H200."""
    usual = Record(job=job_named("a.track_seconds", "case", "ours"), status="ok", method="graph")
    alone = {5: 6.905e-6, 6: 6.92e-6, 10: 6.793e-6}
    records = [
        replace(
            usual, commit=str(n), seconds=alone.get(n, 6.977e-6), flags=(OVERLAP,) * (n in alone)
        )
        for n in range(15)
    ]
    assert not find_steps(points_of(records, "time")[1]).within


def test_a_noisy_timer_neither_hides_nor_makes_steps_of_a_steady_one():
    chance = random.Random(0)
    parts = made_up({}, chance, 60, 0.05, "host"), made_up({30: 0.015}, chance, 60)
    times = [math.exp(log) for each in parts for log in each.logs]
    points = on_one_gpu(times, ["host"] * 60 + ["graph"] * 60)
    assert places_in([points]) == [{90}]
