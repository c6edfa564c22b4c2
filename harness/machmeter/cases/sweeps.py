"""Turns settings such as m=64..4096 into a case for each value."""

import contextlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence

from machmeter.cases.fields import MOST_CASES, field_named, make_case, note, parse_extent
from machmeter.core import Case, Declaration
from machmeter.core.errors import BadInput
from machmeter.operations import operation_named

RANGE = re.compile(r"([\d,_]+)\s*\.\.\s*([\d,_]+)\s*(?::\s*([x*]?)\s*([\d,_]+))?")


def sweep(operation: str | Declaration, /, **settings: object) -> tuple[Case, ...]:
    """Give a case for each combination. A setting is a value, a list, a range or "64..4096"."""
    name = operation_named(operation).name
    axes = {
        field_named(name, field): value
        if isinstance(value, list | range)
        else values_of(field, value)
        if isinstance(value, str)
        else [value]
        for field, value in settings.items()
    }
    return tuple(_combinations(name, axes))


def cases_in(operation: str, fields: Mapping[str, str]) -> list[Case]:
    """A name such as m=n stands for settings that take each value together."""
    for name, text in fields.items():
        if re.fullmatch(r"[1-9]\d{0,2}([,\s]\d{3})+", text):  # it may well be meant as a list
            size = parse_extent(name, text)
            note(f"{name}={text} is read as {size}; for several sizes, write {name}=[{text}]")
    return _combinations(operation, {name: values_of(name, text) for name, text in fields.items()})


def values_of(name: str, text: str) -> Sequence[object]:
    if name == "equation" or text.startswith("("):
        return [text]
    if listed := re.fullmatch(r"\[(.*)\]", text):
        parts = re.findall(r"\s*(\([^)]*\)|[^,]+)", listed[1])
        return [value for part in parts for value in _bounded(name, values_of(name, part.strip()))]
    if span := RANGE.fullmatch(text):
        with contextlib.suppress(BadInput):  # as in 1,2,4..64, which is a list
            first, last = (parse_extent(name, span[group], least=0) for group in (1, 2))
            return _range(name, first, last, span[3], span[4])
    with contextlib.suppress(BadInput):
        parse_extent(name, text, least=0)
        return [text]
    if "," in text and not re.fullmatch(r"\d+,000|\d+,\d+[eE].*", text):
        return values_of(name, f"[{text}]")
    if ".." in text:
        raise BadInput(
            f"{name}={text} is not a rising range such as 64..4096, which doubles, 64..4096:x4, "
            "or 0..4096:64, which adds 64"
        )
    return [text]


def _range(name: str, first: int, last: int, times: str, by: str | None) -> Sequence[int]:
    step = parse_extent(name, by) if by else 2
    is_geometric = bool(times) or not by
    if first > last or (is_geometric and (first < 1 or step < 2)):
        raise BadInput("it would never reach its end")
    if not is_geometric:
        return range(first, last + 1, step)
    powers = (first * step**power for power in itertools.count())
    return list(itertools.takewhile(lambda size: size <= last, powers))


def _bounded(name: str, values: Sequence[object]) -> Sequence[object]:
    if len(values) > MOST_CASES:
        raise BadInput(f"{name} has {len(values):,} values; the limit is {MOST_CASES:,} cases")
    return values


def _combinations(operation: str, axes: Mapping[str, Sequence[object]]) -> list[Case]:
    if empty := [name for name, values in axes.items() if not values]:
        raise BadInput(f"the list for {empty[0]} is empty")
    if (count := math.prod(map(len, axes.values()))) > MOST_CASES:
        raise BadInput(f"that sweep has {count:,} cases; the limit is {MOST_CASES:,}")
    cases = (
        make_case(
            operation,
            {
                name: str(value)
                for names, value in zip(axes, values, strict=True)
                for name in names.split("=")
            },
        )
        for values in itertools.product(*axes.values())
    )
    return list({case.label: case for case in cases}.values())
