"""Decides whether a change between two records of a row is a commit's."""

from typing import Literal, NamedTuple

from machmeter.core.flags import DISTURBANCES
from machmeter.core.kernels import are_known_to_differ
from machmeter.results.clocks import OFF_PACE
from machmeter.results.history import changes_between, other_setup
from machmeter.results.record import Record

Blame = Literal["commit", "other", "undecided"]
AUTOTUNER = "another choice of kernel by the same code"
BEFORE = "earlier ones, where the row was not run"
UNRECORDED = "something other than the project's code"


class Attribution(NamedTuple):
    blame: Blame = "commit"
    causes: tuple[str, ...] = ()
    """What takes the blame from the commit, or may do so if that is undecided."""


def of_a_status(old: Record | None, new: Record) -> Attribution:
    """A failed build fails a vendor's row too."""
    if new.is_lost or (old and old.is_lost):
        return Attribution()
    if new.has_failed and new.earlier and (causes := changes_between(new.earlier[-1], new)):
        return Attribution("other", causes)  # the same commit was right before those
    if not _is_the_same_code(old, new):
        if not old:
            return Attribution("undecided", (BEFORE,))
        causes = changes_between(old, new) if old.versions and new.versions else ()
        return Attribution("undecided", causes) if causes and new.has_failed else Attribution()
    return Attribution("other", (old and changes_between(old, new)) or (UNRECORDED,))


def within_a_setup(old: Record, new: Record) -> Attribution:
    """The same machine code is no excuse, as it may be given other arguments."""
    if not _is_the_same_code(old, new):
        return Attribution("undecided", load) if (load := _other_load(old, new)) else Attribution()
    is_retuned = are_known_to_differ(old.kernels, new.kernels)
    return Attribution("other", (AUTOTUNER if is_retuned else UNRECORDED,))


def across_setups(old: Record, new: Record, *, is_bridged: bool, is_large: bool) -> Attribution:
    """`is_bridged` says that one setup also measured both commits, and did not show the change.

    `is_large` says that it is more than two GPUs of one model differ by.
    """
    if not (causes := other_setup(old, new)):
        return within_a_setup(old, new)
    if is_bridged or _is_the_same_code(old, new):
        return Attribution("other", causes)
    # Any library may be the compiler or choose the kernel, and another model needs other code.
    is_rebuilt = {**old.versions, "driver": ""} != {**new.versions, "driver": ""}
    if is_large and not is_rebuilt and are_known_to_differ(old.kernels, new.kernels):
        return Attribution()
    return Attribution("undecided", causes)


def may_hide_a_step(old: Record, new: Record) -> bool:
    """The commit changed the kernels, and another GPU's offset may cancel what that cost."""
    is_moved = old.gpu != new.gpu and not _is_the_same_code(old, new)
    return is_moved and are_known_to_differ(old.kernels, new.kernels)


def _other_load(old: Record, new: Record) -> tuple[str, ...]:
    flags = sorted(DISTURBANCES & ({*old.flags} ^ {*new.flags}))
    fast, slow = sorted(each.pace_seconds or 0 for each in (old, new))
    is_off = 0 < fast * OFF_PACE**2 < slow  # each may be that far from the usual pace
    return *(f"a {flag} GPU" for flag in flags), *["the host's speed"] * is_off


def _is_the_same_code(old: Record | None, new: Record) -> bool:
    is_a_librarys = new.job.device and not new.job.own  # a row with no record has no device
    return bool(is_a_librarys or (old and old.files and old.files == new.files))
