"""Reads cases from a table as people and spreadsheets save it: by column name, in any order."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from machmeter.cli.bench.case_input import (
    FIXED_INDICES,
    SETTINGS,
    indices_of,
    make_case,
    parse_words,
)
from machmeter.core import Case
from machmeter.core.errors import BadInput

MOST_CASES = 1000
MOST_CHARACTERS = 2**22
SEPARATORS = ",;\t| "
COLUMN_ALIASES = {
    "precision": "dtype",
    "datatype": "dtype",
    "einsum": "equation",
    "batch": "b",
    "batchcount": "b",
}
Row = tuple[int, list[str]]  # its line in the file, and its cells


def read_cases(path: Path, operation: str, given: Mapping[str, str]) -> list[Case]:
    """`given` comes from the command line, and stands in for absent columns."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MOST_CHARACTERS + 1)
        if len(text) > MOST_CHARACTERS:
            raise BadInput(f"the file is too large; the limit is {MOST_CASES} cases and 4 MB")
        header, rows = _find_table(text, operation, given)
        if not 1 <= len(rows) <= MOST_CASES:
            raise BadInput(f"it has {len(rows)} cases, and must have 1 to {MOST_CASES}")
        return [_read_row(row, header, operation, given) for row in rows]
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (BadInput, csv.Error) as error:
        raise BadInput(f"{path}: {error}") from None


def _find_table(text: str, operation: str, given: Mapping[str, str]) -> tuple[list[str], list[Row]]:
    """The header is the first row that names the columns, under whichever separator does that."""
    needed = [n for n in FIXED_INDICES.get(operation, ["equation"]) if n not in given]
    for separator in SEPARATORS:
        rows = _rows(text, separator)
        for _, cells in rows:
            header = [_column(cell, operation) for cell in cells]
            if any(header) and all(name in header for name in needed):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise BadInput(f"there are two columns named {twice[0]!r}")
                return header, [row for row in rows if row[1] != cells]
    columns = ", ".join(needed) or "of any extent"
    raise BadInput(f"no header row has the columns {columns}; the file must be CSV in UTF-8")


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        is_rule = all(re.fullmatch(r"(:?-{2,}:?)?", cell) for cell in cells)  # empty, or Markdown's
        is_total = any(re.fullmatch(r"(?i)(grand |sub-?)?totals?:?", cell) for cell in cells)
        if not (is_rule or is_total or cells[0].startswith(("# ", "```"))):
            yield reader.line_num, cells


def _column(title: str, operation: str) -> str:
    """The field that a column holds, or "" for one that is not ours."""
    name = re.sub(r"[\s_-]", "", title.lower())
    name = COLUMN_ALIASES.get(name, name)
    if operation in FIXED_INDICES:
        return name if name in (*indices_of(operation), "dtype", "layout") else ""
    if re.fullmatch("[a-zA-Z]", title):
        return title
    return name if name in (*SETTINGS, "extents") else ""


def _read_row(row: Row, header: list[str], operation: str, given: Mapping[str, str]) -> Case:
    line, cells = row
    try:
        if any(cells[len(header) :]):
            raise BadInput("more cells than the header; put quotes round a cell with a separator")
        fields = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        if operation not in FIXED_INDICES:
            listed = re.findall(
                r"[^\s,;]+\s*=\s*[^\s;]*[^\s,;]|[^\s,;]+", fields.pop("extents", "")
            )
            fields = _for_equation({**given, **fields, **parse_words(operation, listed)})
            return make_case(operation, fields)
        return make_case(operation, {**given, **fields})
    except BadInput as error:
        raise BadInput(f"line {line}: {error}") from None


def _for_equation(fields: dict[str, str]) -> dict[str, str]:
    """Only this row's indices. A title's letter case matters only if the equation uses both."""
    equation = fields.get("equation", "")
    chosen = {name: fields[name] for name in SETTINGS if name in fields}
    for index in filter(str.isalpha, equation):
        titles = [index] if index.swapcase() in equation else [index, index.swapcase()]
        if title := next((title for title in titles if title in fields), None):
            chosen[index] = fields[title]
    return chosen
