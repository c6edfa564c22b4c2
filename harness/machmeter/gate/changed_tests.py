"""Where a test has two versions, chooses the one that times each side.

The base is timed by one that it passes. The head runs both and is judged by the worse, since a
change may slow either the call that the test used to make or the one that it makes now.
"""

from machmeter.core.flags import FAILS_BASES_TEST, HAS_OWN_TEST, HEADS_TEST, OWN_TEST
from machmeter.gate.thresholds import Thresholds
from machmeter.results.record import Record

Both = tuple[Record, Record]  # the base's and the head's


def needs_the_other_version(base: Record, head: Record) -> bool:
    has_own = head.job.own and head.status == "ok" and HAS_OWN_TEST in head.flags
    return has_own or _needs_the_bases(base, head)


def chosen(todays: Both, other: Both, thresholds: Thresholds) -> Both:
    base, head = todays
    if HEADS_TEST in other[0].flags:
        if HAS_OWN_TEST in head.flags and all(each.seconds for each in (*todays, *other)):
            return max(
                todays, other, key=lambda both: (both[1].seconds or 0) / (both[0].seconds or 1)
            )
    elif _needs_the_bases(*todays) and other[0].status == "ok" and other[1].status != "skipped":
        return other[0], _worse(other[1], head, thresholds) if head.seconds else other[1]
    return base, _worse(head, other[1], thresholds) if HAS_OWN_TEST in head.flags else head


def _needs_the_bases(base: Record, head: Record) -> bool:
    if not head.job.is_a_test or FAILS_BASES_TEST in head.flags:
        return False
    if base.has_failed:  # if the head fails too, today's test may be newer than both
        return head.status == "ok" or (head.has_failed and HAS_OWN_TEST in head.flags)
    return base.status == head.status == "ok" and OWN_TEST in (*base.flags, *head.flags)


def _worse(as_at_base: Record, changed: Record, thresholds: Thresholds) -> Record:
    """A call on other inputs cannot be compared, so past the threshold it leaves no verdict."""
    if not changed.job.own:  # a reference's row has no digest of its inputs
        return as_at_base
    if not (as_at_base.seconds and changed.seconds):
        return changed if changed.has_failed and as_at_base.seconds else as_at_base
    margin = thresholds.of_time(changed.method) * (changed.reference != as_at_base.reference)
    return changed if changed.seconds > (1 + margin) * as_at_base.seconds else as_at_base
