"""Which version of a changed test times each side."""

from dataclasses import replace

import pytest

from machmeter.core.flags import FAILS_BASES_TEST, HAS_OWN_TEST, HEADS_TEST, OWN_TEST
from machmeter.core.job import TEST
from machmeter.gate.changed_tests import chosen, needs_the_other_version
from machmeter.gate.thresholds import Thresholds
from machmeter.results.record import Record, job_named

JOB = job_named("checks.Tests.track_seconds", "test_it.py::test_it", "ours")
JOB = replace(JOB, case=replace(JOB.case, operation=TEST), own=True)


def ok(seconds, *flags, inputs=""):
    return Record(job=JOB, status="ok", seconds=seconds, flags=flags, reference=inputs)


def untimed(status, *flags):
    return Record(job=JOB, status=status, flags=flags)


@pytest.mark.parametrize(
    ("todays", "other", "versions"),
    [
        ((ok(1, OWN_TEST), ok(1)), (ok(1), ok(4)), "other other"),
        ((ok(1, OWN_TEST), ok(1.02)), (ok(1), ok(1)), "other today's"),
        ((ok(1, OWN_TEST), ok(1.005, inputs="larger")), (ok(1), ok(1)), "other other"),
        ((ok(1, OWN_TEST), ok(1.02, inputs="larger")), (ok(1), ok(1)), "other today's"),
        ((ok(1, OWN_TEST), ok(4, inputs="larger")), (ok(1), ok(1)), "other today's"),
        ((ok(1, OWN_TEST), ok(4)), (ok(1), untimed("wrong")), "other other"),
        ((untimed("wrong"), ok(1)), (untimed("skipped"),) * 2, "today's today's"),
        ((untimed("wrong"), untimed("wrong", HAS_OWN_TEST)), (ok(1), ok(1)), "other other"),
        ((ok(1), ok(1, OWN_TEST)), (untimed("skipped"), ok(1)), "today's today's"),
        ((ok(1), ok(1, HAS_OWN_TEST)), (untimed("skipped"), untimed("error")), "today's other"),
        ((ok(1), ok(1, HAS_OWN_TEST)), (untimed("skipped"), ok(1.02)), "today's other"),
        ((ok(1), ok(1, HAS_OWN_TEST)), (untimed("skipped"),) * 2, "today's today's"),
        ((ok(1), ok(1, HAS_OWN_TEST)), (ok(0.25, HEADS_TEST), ok(1)), "other other"),
        ((ok(1), ok(1.02, HAS_OWN_TEST)), (ok(4, HEADS_TEST), ok(4)), "today's today's"),
        ((ok(1), ok(1, OWN_TEST)), (ok(1, HEADS_TEST), ok(1)), "today's today's"),
    ],
)
def test_the_head_is_judged_by_the_worse_of_two_versions(todays, other, versions):
    assert needs_the_other_version(*todays)
    pairs = zip(chosen(todays, other, Thresholds()), todays, strict=True)
    assert " ".join("today's" if one is first else "other" for one, first in pairs) == versions


@pytest.mark.parametrize(
    "todays",
    [
        (ok(1), ok(1)),
        (ok(1), replace(ok(1, HAS_OWN_TEST), job=replace(JOB, own=False))),
        (ok(1), untimed("wrong", HAS_OWN_TEST)),
        (untimed("wrong"), untimed("wrong")),
        (untimed("skipped", OWN_TEST), ok(1)),
        (ok(1, OWN_TEST), ok(1, FAILS_BASES_TEST)),
    ],
)
def test_no_other_version_can_excuse_a_failure_or_is_run_in_vain(todays):
    assert not needs_the_other_version(*todays)
