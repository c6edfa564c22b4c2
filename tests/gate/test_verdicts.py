"""The gate's rules, on records with known times."""

import itertools
import random
from dataclasses import replace

import pytest

from machmeter.core import Case, GpuState, Kernel
from machmeter.core.errors import BadInput
from machmeter.core.flags import NOT_IN_COMMIT, OTHER_TEST, OVERLAP, OWN_TEST, TOO_LARGE
from machmeter.core.job import TEST
from machmeter.gate import costs
from machmeter.gate.stages import MOST_PROCESSES, Gate
from machmeter.gate.summary import Summary
from machmeter.gate.thresholds import Thresholds, parse_threshold
from machmeter.gate.verdicts import Pair
from machmeter.results.record import NO_CAUSE, Record, job_named
from machmeter.results.rows import RowName

JITTER = [1, 1.001, 0.999, 1.0005, 0.9995]
HOST_JITTER = [1, 1.03, 0.97, 1.015, 0.9869]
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
        (dict(method="stream"), "the timer changed: graph → stream"),
        (dict(flags=["throttled", "fits in L2"]), "the GPU was throttled"),
    ],
)
def test_a_small_change_under_other_conditions_is_no_regression(changed, note):
    compared = pair(side(JITTER), side(scaled(1.1), **changed))
    assert (compared.finding().verdict, compared.finding().note) == ("unsure", note)
    assert compared.needs_more() == ("flags" in changed)


@pytest.mark.parametrize(
    ("head", "verdict"),
    [
        (side(scaled(10))[:4] + side([10], flags=["throttled"]), "slower"),
        (side(scaled(10), flags=["shared"]), "slower"),
        (side(scaled(10), method="stream"), "slower"),
        (side([1, 2, 1, 2, 1]), "slower"),
        (side([1, 1, 1, 2, 1]), "unsure"),
        (side([1, 1, 1]) + side([2, 2], flags=["shared"]), "same"),
        (side(scaled(10), card=gpu("B")), "unsure"),
    ],
)
def test_a_large_slowdown_blocks(head, verdict):
    assert pair(side(JITTER), head).finding().verdict == verdict


def test_the_other_timers_gaps_are_no_large_slowdown():
    base, head = side(scaled(2e-6)), side(scaled(3.2e-6), method="stream")
    assert pair(base, head).finding().verdict == "unsure"


@pytest.mark.parametrize("flag", ["shared", "throttled"])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.03, "slower")])
def test_a_gpu_that_is_always_flagged_still_gives_verdicts(flag, factor, verdict):
    found = pair(side(JITTER, flags=[flag]), side(scaled(factor), flags=[flag])).finding()
    assert (found.verdict, found.note) == (verdict, f"the GPU was {flag}")


def test_what_an_implementation_declares_is_shown():
    head = side(JITTER, flags=["fits in L2", "accumulates in float16"])
    assert pair(side(JITTER), head).finding().flags == ("accumulates in float16",)


def test_a_row_too_large_for_the_gpu_is_neither_wrong_nor_gone():
    refused = [Record(job=JOB, status="skipped", message="needs 9", flags=("too large",))] * 5
    assert pair(refused, refused).finding() is None
    for base, head in ((side(JITTER), refused), (refused, side(JITTER))):
        found = pair(base, head).finding()
        assert (found.verdict, found.note[-7:]) == ("unsure", "needs 9")
    assert pair(side(JITTER), side(JITTER) + refused[:1]).finding().verdict == "same"


def test_a_noisy_row_asks_for_more_processes():
    compared = pair(side([1, 1.02, 0.98]), side([1.01, 1.03, 0.99]))
    assert compared.needs_more()
    assert compared.joined(compared).finding().processes == 6


@pytest.mark.parametrize(("method", "verdict"), [("graph", "slower"), ("stream", "unsure")])
def test_a_short_stream_row_needs_more_than_one_percent(method, verdict):
    base, head = (side(scaled(seconds), method=method) for seconds in (5e-6, 5.06e-6))
    assert pair(base, head).finding().verdict == verdict


def test_noisy_host_times_show_only_a_large_change():
    noisy = [1, 1.3, 1.1, 1.05, 1.2]

    def verdict(factor):
        head = side([factor * time for time in noisy], method="host")
        return pair(side(noisy, method="host"), head).finding()

    assert [verdict(factor).verdict for factor in (1, 1.25, 2)] == ["unsure", "unsure", "slower"]
    assert verdict(1).threshold == 0.05


def paced(factor=1, uneven=1, speeds=(1, 1.3, 1.1, 1.05, 1.2), pace=1):
    return [
        replace(each, pace_seconds=pace * speed, average_seconds=each.seconds * uneven)
        for speed, jitter in zip(speeds, JITTER, strict=True)
        for each in side([factor * speed * jitter], method="host")
    ]


@pytest.mark.parametrize(
    ("head", "verdict"),
    [
        (dict(speeds=(1.6, 1.2, 1.9, 1.4, 1.5)), "same"),
        (dict(factor=1.05), "slower"),
        (dict(uneven=1.2), "slower"),
        (dict(factor=2, pace=2), "slower"),  # the commit has slowed all Python
    ],
    ids=str,
)
def test_the_host_clock_is_judged_at_one_pace_and_by_its_mean_too(head, verdict):
    compared = pair(paced(), paced(**head))
    assert (compared.finding().verdict, compared.is_clear()) == (verdict, verdict == "same")


def test_a_process_beside_a_busy_sibling_does_not_hide_a_slowdown():
    *usual, last = paced(factor=1.05)
    overcorrected = replace(last, pace_seconds=1.7, seconds=1.3, average_seconds=1.3)
    assert pair(paced(), [*usual, overcorrected]).finding().verdict == "slower"


def test_a_call_that_begins_to_wait_for_the_gpu_blocks():
    waiting = side(JITTER, method="trace", host_seconds=1e-5, flags=("waits for the GPU",))
    assert pair(side(JITTER, host_seconds=1e-5), waiting).finding().faults == {"host time"}


def test_a_loaded_host_never_makes_a_slowdown_the_same():
    loaded = [1, 6, 1.2, 3, 1.1]
    base, head = (side([f * time for time in loaded], method="host") for f in (1, 3.5))
    assert pair(base, head).finding().verdict == "unsure"


def test_a_failure_in_one_process_counts_at_the_head_and_is_passed_over_at_the_base():
    short = [*side(JITTER[:4]), Record(job=JOB, status="error", message=NO_CAUSE)]
    assert pair(side(JITTER), short).finding().verdict == "wrong"
    assert pair(short, side(scaled(10))).finding().verdict == "slower"
    assert pair(short[3:], side(JITTER)).finding().verdict == "unsure"
    assert pair(short[4:], side(JITTER)).finding().verdict == "unsure"


def through_the_stages(base, head, method="graph", strict=False):
    """`base` and `head` each give one process's time."""

    def measure(rows):
        return [side([base(), head()], method=method, time="now")]

    ((finding, _),) = Gate(Thresholds(), 5).decide([RowName("toy", ())], measure)
    return Summary([finding], [], strict=strict)


@pytest.mark.parametrize(("factor", "slower"), [(1, 0), (1.015, 200)])
def test_the_stages_at_the_noise_of_a_real_gpu(factor, slower):
    noise = random.Random(0)
    base, head = (lambda f=f: f * noise.gauss(1, 0.0026) for f in (1, factor))
    assert sum(through_the_stages(base, head).status for _ in range(200)) == slower


@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.03, "slower")])
def test_a_row_that_wavers_between_timers_is_judged_by_one_of_them(factor, verdict):
    chance = random.Random(0)

    def process(time):
        others = [("trace", (), 1.02), ("graph", (OVERLAP,), 0.98)]
        method, flags, offset = chance.choice([("graph", (), 1)] * 4 + others)
        seconds = time * offset * chance.gauss(1, 0.001)
        return side([seconds], method=method, flags=flags, time="now")[0]

    gate, rows = Gate(Thresholds(), 5), [RowName("toy", ())]
    found = [next(gate.decide(rows, lambda _: [(process(1), process(factor))])) for _ in range(20)]
    verdicts = [finding.verdict for finding, _ in found]
    assert {*verdicts} <= {verdict, "unsure"}
    assert verdicts.count(verdict) >= 18


@pytest.mark.parametrize(
    ("at_base", "at_head", "status"),
    [("", OWN_TEST, 2), (OWN_TEST, "", 2), (OWN_TEST, OWN_TEST, 2), (OTHER_TEST, OWN_TEST, 0)],
)
def test_a_side_that_ran_its_own_test_is_judged_only_once_the_bases_has_run_at_both(
    at_base, at_head, status
):
    found = pair(side(JITTER, flags=(at_base,)), side(JITTER, flags=(at_head,))).finding()
    assert Summary([found], []).status == status


@pytest.mark.parametrize(("is_packaged", "status"), [(False, 0), (True, 2)])
def test_rows_that_are_all_new_since_a_package_are_no_verdict(is_packaged, status):
    new = replace(pair(side(JITTER), side(JITTER)).finding(), verdict="new")
    found = Summary([new], [], base_is_packaged=is_packaged)
    assert (found.status, bool(found.caveats)) == (status, is_packaged)


def test_a_noisy_row_goes_on_while_it_is_probably_slower():
    noise = random.Random(0)
    base, head = (lambda f=f: f * noise.gauss(1, 0.023) for f in (1, 1.05))
    found = [through_the_stages(base, head, "host").findings[0] for _ in range(20)]
    assert sum(each.verdict == "slower" for each in found) >= 18
    assert max(each.processes for each in found) > 10


@pytest.mark.parametrize(("factor", "verdict", "most"), [(2, "slower", 2), (1.02, "slower", 4)])
def test_a_row_is_not_measured_once_it_is_decided(factor, verdict, most):
    noise = random.Random(0)
    base, head = (lambda f=f: f * noise.gauss(1, 0.0005) for f in (1, factor))
    (found,) = through_the_stages(base, head).findings
    assert (found.verdict, found.processes <= most) == (verdict, True)


def test_all_the_looks_together_keep_to_the_rate_of_false_alarms():
    chances, gate, pairs = [], Gate(Thresholds(), 5), {"row": pair([], [])}
    for _ in range(MOST_PROCESSES):
        pairs = gate._after_a_round(pairs, lambda rows: [side([1, 1])])
        chances.append(pairs["row"].false_alarms)
    assert 0.0009 < sum(chances[1:]) <= 0.001  # one process is never judged


def test_a_wrong_answer_after_other_rows_blocks_unless_the_base_gives_it_too():
    flagged = side(JITTER, flags=("wrong after other rows",), message="worst element")
    found = pair(side(JITTER), flagged).finding()
    assert (found.verdict, found.note) == ("wrong", "worst element")
    found = pair(flagged, flagged).finding()
    assert (found.verdict, found.flags) == ("same", ("wrong after other rows",))


@pytest.mark.parametrize("method", ["graph", "stream", "host"])
def test_a_head_that_is_twice_as_slow_in_half_its_processes_blocks(method):
    head = itertools.cycle([1, 2]).__next__
    (found,) = through_the_stages(itertools.cycle(JITTER).__next__, head, method).findings
    assert found.verdict == "slower"
    assert "processes are over 25% slower" in found.note


@pytest.mark.parametrize(
    ("strict", "word", "status"), [(False, "No verdict", 2), (True, "Failed", 1)]
)
def test_an_unsure_row_alone_does_not_pass(strict, word, status):
    noisy = itertools.cycle([1, 1.1, 0.9]).__next__
    summary = through_the_stages(noisy, noisy, strict=strict)
    assert summary.line == f"{word}: 1 unsure. Not judged: 1 of 1 (1 unsure)"
    assert summary.status == status


@pytest.mark.parametrize(
    "changed", [dict(method="stream"), dict(versions={}), dict(flags=["shared"])]
)
@pytest.mark.parametrize(("factor", "status"), [(1.2, 2), (0.8, 2), (1.005, 0)])
def test_a_change_under_other_conditions_does_not_pass_beside_good_rows(changed, factor, status):
    heads = side(JITTER), side(scaled(factor), **changed)
    findings = [pair(side(JITTER), head).finding() for head in heads]
    assert Summary(findings, []).status == status


def test_a_librarys_judged_row_does_not_stand_for_the_projects():
    noisy = [replace(each, job=replace(JOB, own=True)) for each in side([1, 1.1, 0.9])]
    findings = [pair(each, each).finding() for each in (side(JITTER), noisy)]
    assert Summary(findings, []).status == 2


@pytest.mark.parametrize(("flags", "status"), [((), 0), ((NOT_IN_COMMIT,), 2), ((TOO_LARGE,), 2)])
def test_a_test_that_ran_nowhere_is_no_verdict_unless_it_skipped_itself(flags, status):
    same = [pair(side(JITTER), side(JITTER)).finding()]
    job = replace(JOB, case=Case(operation=TEST, label="test_it.py::test_it"))
    summary = Summary(same, [Record(job=job, status="skipped", message="why", flags=flags)])
    assert summary.status == status
    assert summary.gap == "test_it.py::test_it ran at neither commit: why" * bool(status)


def test_a_librarys_rows_alone_are_no_verdict_on_the_project():
    same = [replace(pair(side(JITTER), side(JITTER)).finding(), implementation="torch")]
    ours = Record(job=replace(JOB, own=True), status="skipped", message="there is no GPU")
    assert Summary(same, [ours]).gap == "ours ran at neither commit: there is no GPU"
    assert Summary([replace(same[0], own=True)], [ours]).status == 0
    assert Summary(same, [replace(ours, job=JOB)]).status == 0


@pytest.mark.parametrize("text", ["1.5%", " 1,5 % "])
def test_spellings_of_a_threshold(text):
    assert parse_threshold("--threshold", text) == 0.015


@pytest.mark.parametrize("text", ["0.5", "1.01", "0%", "-1%", "nan%", ""])
def test_what_is_no_percentage(text):
    with pytest.raises(BadInput, match="--threshold must be a percentage"):
        parse_threshold("--threshold", text)


def with_costs(host, extra=0, registers=128, factor=1):
    kernels = (Kernel(name="gemm", grid=(1, 1, 1), registers=registers),)
    records = side(scaled(factor * 1e-5), extra_bytes=extra, kernels=kernels)
    return [replace(r, host_seconds=host * k) for r, k in zip(records, HOST_JITTER, strict=True)]


@pytest.mark.parametrize(
    ("head", "verdicts", "status", "note"),
    [
        (with_costs(21e-6, 2**10), ("same", "same"), 0, ""),
        (with_costs(40e-6), ("more", "same"), 1, "host time 20.00 µs → 40.01 µs"),
        (with_costs(10e-6), ("less", "same"), 0, "host time 20.00 µs → 10.00 µs"),
        (with_costs(20e-6, 2**24), ("same", "more"), 1, "extra memory 0 B → 16 MiB"),
        (with_costs(20e-6)[:4] + with_costs(60e-6)[4:], ("unsure", "same"), 0, "unsure"),
        (side(scaled(1e-5)), (None, None), 0, ""),
    ],
)
def test_host_time_and_memory_have_verdicts_of_their_own(head, verdicts, status, note):
    compared = pair(with_costs(20e-6), head)
    found = compared.finding()
    assert (found.verdict, found.host_verdict, found.memory_verdict) == ("same", *verdicts)
    assert Summary([found], []).status == status
    assert note in found.note
    line = Summary([found], []).line
    assert line.endswith("(1 unsure of host time or memory)") == ("unsure" in verdicts)
    assert compared.is_clear() == (not note)


def test_noise_on_the_host_raises_no_alarm():
    noise = random.Random(0)

    def noisy():
        return [replace(r, host_seconds=noise.lognormvariate(-11, 0.2)) for r in side(JITTER)]

    assert all(costs.host_time(noisy(), noisy(), 0.2, 0.0004).verdict != "more" for _ in range(300))


def on_a_shared_host(chance, own=1, every_call=1):
    speeds = [every_call * chance.uniform(1, 2) for _ in JITTER]
    return [
        replace(
            record,
            host_seconds=own * 2e-5 * speed * chance.lognormvariate(0, 0.04),
            host_reference_seconds=1e-5 * speed,
        )
        for record, speed in zip(side(JITTER), speeds, strict=True)
    ]


@pytest.mark.parametrize(("own", "verdict"), [(1, "same"), (1.5, "more"), (0.6, "less")])
def test_a_hosts_changing_speed_is_taken_out(own, verdict):
    chance = random.Random(0)
    sides = [(on_a_shared_host(chance), on_a_shared_host(chance, own)) for _ in range(100)]
    assert sum(costs.host_time(*each, 0.2, 0.0004).verdict == verdict for each in sides) >= 97


def test_a_commit_that_slows_the_reference_too_is_not_the_same():
    chance = random.Random(0)
    sides = [(on_a_shared_host(chance), on_a_shared_host(chance, every_call=3)) for _ in range(50)]
    assert {costs.host_time(*each, 0.2, 0.0004).verdict for each in sides} <= {"more", "unsure"}


def test_a_row_that_moved_says_what_differs_in_its_kernels():
    base = with_costs(20e-6)
    slower = pair(base, with_costs(20e-6, registers=168, factor=1.1)).finding()
    assert (slower.verdict, slower.kernels) == ("slower", "registers 128 → 168")
    assert pair(base, with_costs(20e-6, registers=168)).finding().kernels == ""
    assert "unknown" in pair(side(JITTER), side(scaled(1.1))).finding().kernels


def at_clocks(clocks, power, factor=1):
    pairs = zip(scaled(factor), clocks, strict=True)
    return [side([time * (mhz / 1980) ** power], clock_mhz=mhz)[0] for time, mhz in pairs]


@pytest.mark.parametrize("power", [0, -0.5, -1])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.01, "slower"), (0.99, "faster")])
def test_a_wandering_clock_neither_hides_a_change_nor_makes_one(power, factor, verdict):
    low, high = [1980, 1980, 1995, 1980, 1975], [1995, 1995, 1995, 1980, 1995]
    for base, head in ((low, high), (high, low)):
        finding = pair(at_clocks(base, power), at_clocks(head, power, factor)).finding()
        assert finding.verdict == verdict
        assert finding.change == pytest.approx(factor - 1, abs=0.001)


@pytest.mark.parametrize(
    ("power", "factor", "verdict"), [(-1, 1, "unsure"), (0, 1, "unsure"), (-1, 1.1, "slower")]
)
def test_a_clock_that_differs_only_between_the_sides_leaves_a_doubt(power, factor, verdict):
    finding = pair(at_clocks([1980] * 5, power), at_clocks([1900] * 5, power, factor)).finding()
    assert finding.verdict == verdict
    assert ("clock differed, which may account for 2.1%" in finding.note) == (verdict == "unsure")
