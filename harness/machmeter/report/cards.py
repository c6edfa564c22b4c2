"""Lays the changes out for the overview. Their causes and notes are those that `report` gives."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from machmeter.report import changes as words
from machmeter.report.changes import commits_of
from machmeter.results.changes import Change
from machmeter.results.rows import Key

Card = list[Change]  # these share their blame, and their commit or range of commits


def sections_of(changes: Sequence[Change]) -> dict[str, list[Card]]:
    """In each, the greatest loss comes first, and after the losses the greatest gain."""
    sections = defaultdict(list)
    for change in changes:
        sections[_section_of(change)].append(change)
    return {name: sorted(cards_of(found), key=_rank) for name, found in sections.items()}


def cards_of(changes: Iterable[Change]) -> list[Card]:
    cards = defaultdict(list)
    for change in changes:
        cards[commits_of(change), change.blame].append(change)
    return [sorted(card, key=_loss, reverse=True) for card in cards.values()]


def sparkline(change: Change) -> list[str]:
    """The corners of the lines before and after a step, in a box of 100 by 20."""
    before, after = change.near
    times = [*before, *after]
    low, high = min(times), max(times)
    corners = [
        f"{100 * (place + edge) / len(times):.0f},{20 * (high - time) / (high - low or 1):.1f}"
        for place, time in enumerate(times)
        for edge in (0, 1)
    ]
    return [" ".join(corners[: 2 * len(before)]), " ".join(corners[2 * len(before) - 1 :])]


def by_row(changes: Iterable[Change], places: Mapping[str, int]) -> Mapping[Key, list[Any]]:
    """The changes as the page's scripts read them."""
    found = defaultdict(list)
    for change in changes:
        guilty = change.commit.hash if not change.unmeasured else commits_of(change)
        found[change.record.job.key].append(
            {name: getattr(change, name) for name in ("kind", "blame", "figure", "size")}
            | {
                "place": places[change.commit.hash],
                "log": change.step and change.step.log,
                "repairs": change.repairs and places[change.repairs.commit.hash],
                "holds": not change.undone_by,
                "commit": guilty if change.blame == "commit" else "",
                "label": words.size_of(change),
                "where": _where(change),
                "notes": "; ".join(words.notes_on(change)),
            }
        )
    return found


def _section_of(change: Change) -> str:
    """One that is left out of every section is still in the list of all changes."""
    is_loss = change.step and change.step.log > 0
    if change.undone_by:
        return "repaired" if is_loss and change.blame == "commit" else ""
    if not change.figure:
        return "" if change.kind == "recovered" else "wrong"
    if change.blame != "commit":
        return "conditions" if change.blame == "other" else "undecided"
    # The return from one slow point is no gain.
    is_return = change.repairs and change.repairs.commit == change.previous
    return "slower" if is_loss else "" if is_return else "faster"


def _rank(card: Card) -> tuple[float, float]:
    return -sum(map(_loss, card)), -sum(each.weight for each in card)


def _where(change: Change) -> str:
    where = f"{'in' if change.unmeasured else 'at'} {commits_of(change)}"
    return {"other": "not by a commit", "undecided": f"perhaps {where}"}.get(change.blame, where)


def _loss(change: Change) -> float:
    is_gain = change.step.log < 0 if change.step else change.kind == "recovered"
    return 0 if is_gain else change.weight
