"""Whose a change is, on short made-up histories of one row."""

import random
from dataclasses import replace

import pytest
from studies.made_up_history import KERNEL, Fleet, fleet_history

from machmeter.core import Case, GpuState, Job
from machmeter.core.job import TEST
from machmeter.results.blame import AUTOTUNER, UNRECORDED, of_a_status
from machmeter.results.changes import find_changes
from machmeter.results.record import NO_CAUSE

OFFSETS = {"a": 1, "b": 1.05, "c": 0.96, "d": 1.08}
OLD, NEW = ((replace(KERNEL, code=code),) for code in ("old", "new"))
VERSIONS = {"gpu": "H100", "driver": "1", "triton": "1"}


def changes_of(gpus, times, before=None, after=None, own=True):
    """`gpus` has a word for each commit, with a letter for each run of it.

    `before` and `after` are fields of the records in each half.
    """
    track, listing = fleet_history(Fleet(gpus=1), len(times), [(0, 1)], 0, random.Random(0))
    (series,) = track.series.values()
    for place, (word, time) in enumerate(zip(gpus.split(), times, strict=True)):
        fields = {"versions": VERSIONS, "job": replace(series[0].job, own=own)}
        fields |= (before if 2 * place < len(times) else after) or {}
        runs = []
        for gpu in word:
            card = GpuState(uuid=gpu, sm_mhz=0, memory_mhz=0, throttle=())
            figures = {"card": card, "seconds": time and 1e-4 * time * OFFSETS[gpu]}
            runs.append(replace(series[place], **figures | fields))
        series[place] = replace(runs[-1], earlier=tuple(runs[:-1]))
    return find_changes(track, {"main": track.commits}, listing).found[::-1]


def summary(changes):
    return [(int(c.commit.hash), c.blame, c.size and round(c.size, 2)) for c in changes]


@pytest.mark.parametrize(
    ("gpus", "times", "found"),
    [
        ("a a ab b b b", [1] * 6, []),
        ("a a ab b b b", [1, 1, 1, 1.02, 1.02, 1.02], [(3, "commit", 0.02)]),
        ("ab bc cd d", [1, 1, 1.02, 1.02], [(2, "commit", 0.02)]),
        ("a b a b a b a b", [1, 1, 1, 1, 1.02, 1.02, 1.02, 1.02], [(4, "commit", 0.02)]),
        (
            "a b c a b c a b c",
            [1, 1, 1, 1, 1, 1, 1.1, 1.21, 1.331],
            [(at, "commit", 0.1) for at in (6, 7, 8)],
        ),
        ("a a a b b b", [1] * 6, [(3, "undecided", 0.05)]),
        # The GPU that came between may have hidden the step at either end of its stay.
        (
            "a a a b b a a a",
            [1, 1, 1, *[1.1] * 5],
            [(3, "undecided", 0.16), (5, "undecided", -0.05)],
        ),
    ],
)
def test_only_times_from_one_gpu_show_a_commits_step(gpus, times, found):
    assert summary(changes_of(gpus, times)) == [
        (at, blame, pytest.approx(size, abs=0.011)) for at, blame, size in found
    ]


def test_a_commits_loss_does_not_undo_a_gain_that_may_be_the_gpus():
    gain, loss = changes_of("a a a c c c c c c", [1] * 6 + [1 / 0.96] * 3)
    assert (gain.blame, gain.undone_by, gain.is_pressing) == ("undecided", None, True)
    assert (loss.blame, loss.repairs, loss.is_pressing) == ("commit", None, True)


def test_a_step_that_could_be_at_several_commits_is_a_range():
    (step,) = changes_of("a b a c c b a b c", [1, 1, 1, 1, 1, 1.1, 1.1, 1.1, 1.1])
    assert (int(step.commit.hash), step.unmeasured) == (5, 0)
    (step,) = changes_of("a a a bc bc a a a", [1, 1, 1, 1, 1, 1.1, 1.1, 1.1])
    assert (int(step.previous.hash), int(step.commit.hash), step.unmeasured) == (2, 5, 2)


@pytest.mark.parametrize(
    ("gpus", "before", "after", "blame", "causes"),
    [
        ("a a a a", {}, {}, "commit", ()),
        ("a a a a", {"kernels": OLD, "files": "1"}, {"kernels": OLD, "files": "2"}, "commit", ()),
        ("a a a a", {"files": "1"}, {"files": "1"}, "other", (UNRECORDED,)),
        ("a a a a", {"files": ""}, {"files": "1"}, "commit", ()),
        (
            "a a a a",
            {"kernels": OLD, "files": "1"},
            {"kernels": NEW, "files": "1"},
            "other",
            (AUTOTUNER,),
        ),
        ("a a b b", {"files": "1"}, {"files": "1"}, "other", ("GPU a → b",)),
        ("a a b b", {"kernels": OLD}, {"kernels": NEW}, "commit", ()),
        ("a a b b", {"kernels": OLD}, {"kernels": OLD}, "undecided", ("GPU a → b",)),
        ("a a b b", {"kernels": (KERNEL,)}, {"kernels": NEW}, "undecided", ("GPU a → b",)),
        (
            "a a b b",
            {"kernels": OLD},
            {"kernels": NEW, "versions": VERSIONS | {"driver": "2"}},
            "commit",
            (),
        ),
        (
            "a a a a",
            {"kernels": OLD},
            {"kernels": NEW, "versions": VERSIONS | {"triton": "2"}},
            "undecided",
            ("triton 1 → 2",),
        ),
    ],
)
def test_the_blame_follows_the_evidence(gpus, before, after, blame, causes):
    (step,) = changes_of(gpus, [1, 1, 1.2, 1.2], before, after)
    assert (int(step.commit.hash), step.blame, step.causes) == (2, blame, causes)
    assert bool(step.command) == (blame == "undecided")


@pytest.mark.parametrize(
    ("gpus", "time", "code", "found"),
    [
        ("a a b b", 0.98, NEW, [("slower", "undecided")]),
        ("a a c c", 1 / 0.96, NEW, [("unclear", "undecided")]),
        ("a a c c", 1 / 0.96, OLD, []),
        ("a ac c c", 1 / 0.96, NEW, [("slower", "commit")]),
        ("a ac c c", 1, NEW, []),
    ],
)
def test_new_code_on_a_new_gpu_is_open_until_one_gpu_has_run_both(gpus, time, code, found):
    changes = changes_of(gpus, [1, 1, time, time], {"kernels": OLD}, {"kernels": code})
    assert [(c.kind, c.blame) for c in changes] == found
    assert all(c.is_pressing and bool(c.command) == (c.blame == "undecided") for c in changes)


def test_a_step_names_all_else_that_changed_with_it():
    job = Job(case=Case(operation=TEST, label="test_it"), implementation="ours", own=True)
    sides = ({"kernels": code, "bytes": size, "job": job} for code, size in ((OLD, 64), (NEW, 96)))
    (step,) = changes_of("a a b b", [1, 1, 1.2, 1.2], *sides)
    assert step.message == (
        "the GPU changed too, so this may be off by 8%; the test's arrays changed too: 64 B → 96 B"
    )


def test_a_librarys_row_is_never_a_commits_fault_unless_the_build_failed():
    times = [1, 1, 1.2, 1.2]
    assert summary(changes_of("a a a a", times, after={"kernels": NEW}, own=False)) == [
        (2, "other", 0.2)
    ]
    for message, blame in (("out of memory", "other"), (NO_CAUSE, "commit")):
        failure = {"status": "error", "message": message}
        found = changes_of("a a a a", [1, 1, None, None], after=failure, own=False)
        assert summary(found) == [(2, blame, None)]


@pytest.mark.parametrize(
    ("statuses", "found"),
    [
        ("ok lost wrong", [("failed", 1, 0, True), ("wrong", 2, 1, False)]),
        ("ok wrong lost wrong", [("wrong", 1, 0, False), ("failed", 2, 0, True)]),
    ],
)
def test_a_failed_build_does_not_pass_a_wrong_answer_on_to_the_next_commit(statuses, found):
    track, listing = fleet_history(Fleet(1), len(statuses.split()), [(0, 1)], 0, random.Random(0))
    for record, status in zip(*track.series.values(), statuses.split(), strict=True):
        record.status, record.message = ("error", NO_CAUSE) if status == "lost" else (status, "")
        record.seconds = record.seconds if status == "ok" else None
    changes = find_changes(track, {"main": track.commits}, listing).found[::-1]
    assert [(c.kind, int(c.commit.hash), c.unmeasured, bool(c.undone_by)) for c in changes] == found


def test_measuring_the_previous_commit_again_does_not_hide_a_slower_library():
    track, listing = fleet_history(Fleet(gpus=1), 6, [(3, 1.3)], 0, random.Random(0))
    (series,) = track.series.values()
    for record in series[3:]:
        record.versions = record.versions | {"torch": "2"}
    series[2] = replace(series[3], commit=series[2].commit, earlier=(series[2],))
    (step,) = find_changes(track, {"main": track.commits}, listing).found
    assert (int(step.commit.hash), step.blame, step.causes) == (3, "other", ("torch 1 → 2",))


def test_a_change_of_the_clock_is_no_step():
    slow = {"clock_mhz": 1980 / 1.05}
    assert changes_of("a " * 8, [1] * 4 + [1.04] * 4, {"clock_mhz": 1980}, slow) == []
    assert len(changes_of("a " * 8, [1] * 4 + [1.15] * 4, {"clock_mhz": 1980}, slow)) == 1


def host(seconds, reference=5e-6):
    return {"host_seconds": seconds, "host_reference_seconds": reference}


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        (host(4e-5), host(8e-5), [("more", "host time")]),
        (host(4e-5), host(8e-5, 1e-5), []),  # the whole host is slower
        (host(1e-6), host(1.5e-6), []),
        ({"extra_bytes": 2**22}, {"extra_bytes": 0}, [("less", "extra memory")]),
        ({"extra_bytes": 0}, {"extra_bytes": 512}, []),
        ({"kernels": OLD}, {"kernels": (replace(KERNEL, local_bytes=8),)}, [("more", "spills")]),
        ({"kernels": None}, {"kernels": (replace(KERNEL, local_bytes=8),)}, []),
    ],
)
def test_other_costs_have_steps_too(before, after, found):
    changes = changes_of("a " * 8, [1] * 8, before, after)
    assert [(c.kind, c.figure) for c in changes] == found
    assert all((int(c.commit.hash), c.blame) == (4, "commit") for c in changes)


def test_a_slowdown_that_throttles_the_gpu_for_two_commits_is_open_and_not_left_out():
    (step,) = changes_of("a a a a", [1, 1, 1.5, 1.5], after={"flags": ("throttled",)})
    assert (step.blame, step.causes, step.is_open) == ("undecided", ("a throttled GPU",), True)


def test_a_rerun_on_a_busy_host_does_not_displace_a_clean_one():
    track, listing = fleet_history(Fleet(gpus=1), 6, [(0, 1)], 0, random.Random(0))
    (series,) = track.series.values()
    series[:] = [replace(r, method="host", clock_mhz=None, pace_seconds=5e-6) for r in series]
    busy = {"seconds": 1.2 * series[4].seconds, "pace_seconds": 1e-5}
    series[4] = replace(series[4], earlier=(series[4],), **busy)
    assert find_changes(track, {"main": track.commits}, listing).found == []


def test_a_wrong_answer_is_not_a_commits_for_certain_if_more_changed_or_nothing_came_before():
    wrong = {"status": "wrong", "versions": VERSIONS | {"driver": "2"}}
    (change,) = changes_of("a a", [1, None], after=wrong)
    assert (change.blame, change.causes, change.is_open) == ("undecided", ("driver 1 → 2",), True)
    (first,) = changes_of("a a", [None, None], wrong, wrong)
    assert (first.blame, first.is_open) == ("undecided", False)
    right = replace(change.record, status="ok", versions=VERSIONS)
    assert of_a_status(right, replace(change.record, earlier=(right,))).blame == "other"
