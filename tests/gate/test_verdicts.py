"""The gate's rules, on records with known times."""

import random

import pytest

from machmeter.core import GpuState
from machmeter.core.errors import BadInput
from machmeter.gate.verdicts import Pair, Thresholds, parse_threshold
from machmeter.results.record import NO_CAUSE, Record, job_named

JITTER = [1, 1.001, 0.999, 1.0005, 0.9995]
JOB = job_named("toy.track_seconds", "case", "ours")


def gpu(uuid):
    return GpuState(uuid=uuid, sm_mhz=1, memory_mhz=1, throttle=())


def side(times, **changed):
    usual = dict(status="ok", method="graph", card=gpu("A"), versions={"driver": "1"})
    return [Record(job=JOB, seconds=time, **usual | changed) for time in times]


def pair(base, head, thresholds=None):
    return Pair("env", base, head, thresholds or Thresholds())


def scaled(factor):
    return [factor * time for time in JITTER]


@pytest.mark.parametrize(
    ("factor", "threshold", "verdict"),
    [(1, 0.01, "same"), (1.007, 0.01, "same"), (1.01, 0.01, "slower"), (0.985, 0.01, "faster"),
     (1.07, 0.1, "same"), (1.11, 0.1, "slower")],
)  # fmt: skip
def test_the_threshold_is_where_a_change_begins_to_count(factor, threshold, verdict):
    assert (
        pair(side(JITTER), side(scaled(factor)), Thresholds(threshold)).finding().verdict == verdict
    )


@pytest.mark.parametrize(
    ("changed", "note"),
    [
        (dict(card=gpu("B")), "the GPU changed: A → B"),
        (dict(versions={"driver": "2"}), "the driver changed: 1 → 2"),
        (dict(method="gated"), "the timer changed: graph → gated"),
        (dict(flags=["throttled", "fits in L2"]), "the GPU was throttled"),
    ],
)
def test_a_change_of_conditions_is_never_a_regression(changed, note):
    compared = pair(side(JITTER), side(scaled(7), **changed))
    assert (compared.finding().verdict, compared.finding().note) == ("unsure", note)
    assert not compared.needs_more()


def test_a_noisy_row_asks_for_more_processes():
    compared = pair(side([1, 1.02, 0.98]), side([1.01, 1.03, 0.99]))
    assert compared.needs_more()
    assert compared.joined(compared).finding().processes == 6


@pytest.mark.parametrize(("method", "verdict"), [("graph", "slower"), ("gated", "unsure")])
def test_a_short_gated_row_needs_more_than_one_percent(method, verdict):
    base, head = (side(scaled(seconds), method=method) for seconds in (5e-6, 5.06e-6))
    assert pair(base, head).finding().verdict == verdict


def test_host_time_needs_a_change_beyond_its_own_noise():
    noisy = [1, 1.3, 1.1, 1.05, 1.2]

    def verdict(factor):
        head = side([factor * time for time in noisy], method="host")
        return pair(side(noisy, method="host"), head).finding()

    assert verdict(1.25).threshold == pytest.approx(0.6)
    assert verdict(1.25).verdict != "slower"
    assert verdict(2).verdict == "slower"


def test_a_failure_in_one_process_is_a_failure():
    short = [*side(JITTER[:4]), Record(job=JOB, status="error", message=NO_CAUSE)]
    assert pair(side(JITTER), short).finding().verdict == "wrong"
    assert pair(short, side(JITTER)).finding().verdict == "new"


@pytest.mark.parametrize(("factor", "slower"), [(1, 0), (1.015, 200)])
def test_both_stages_at_the_noise_of_a_real_gpu(factor, slower):
    noise = random.Random(0)

    def measured(processes):
        times = ([f * noise.gauss(1, 0.0026) for _ in range(processes)] for f in (1, factor))
        return pair(*map(side, times))

    def verdict():
        if measured(2).is_clear():
            return "same"
        second = measured(5)
        return (second.joined(measured(5)) if second.needs_more() else second).finding().verdict

    assert [verdict() for _ in range(200)].count("slower") == slower


@pytest.mark.parametrize("text", ["1.5%", " 1,5 % "])
def test_spellings_of_a_threshold(text):
    assert parse_threshold("--threshold", text) == 0.015


@pytest.mark.parametrize("text", ["0.5", "1.01", "0%", "-1%", "nan%", ""])
def test_what_is_no_percentage(text):
    with pytest.raises(BadInput, match="--threshold must be a percentage"):
        parse_threshold("--threshold", text)
