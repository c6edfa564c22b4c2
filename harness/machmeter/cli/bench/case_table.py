"""Reads cases from a table by column name, in any order, and names whatever it leaves unread."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter
from pathlib import Path

from machmeter.cli.bench.case_input import (
    FIXED_INDICES,
    SETTINGS,
    declaration_of,
    indices_of,
    make_case,
    note,
    parse_dtype,
    parse_words,
    setting_named,
)
from machmeter.cli.bench.table_text import SEPARATORS, Row, has_open_quote, rows_in
from machmeter.core import Case
from machmeter.core.errors import BadInput
from machmeter.operations.equations import FORMS

MOST_CASES = 1000
MOST_CHARACTERS = 2**22
MOST_LINES = 100_000
MOST_TITLE_LINES = 100
LONGEST_HEADER = 4096
COLUMN_ALIASES = {
    "precision": "dtype",
    "datatype": "dtype",
    "einsum": "equation",
    **dict.fromkeys(("batch", "batchcount", "batchsize"), "b"),
}
# Their m, n and k follow other conventions, so reading them would give a different matmul.
OTHER_FORMATS = {
    "hipBLASLt's results": r"transA,transB,grouped_gemm,",
    "a hipBLASLt or rocBLAS log": r"(hipblaslt|rocblas)-bench +-",
    "TunableOp's results": r"Validator,PT_VERSION,|GemmTunableOp_",
    "a list of AITER's": r"M,N,K,bias,dtype,outdtype",
}


def read_cases(
    path: Path, operation: str, given: Mapping[str, str], typed: Collection[str] = ()
) -> list[Case]:
    """`given` stands in for absent columns. `typed` names those of it that are no defaults."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.readlines(MOST_CHARACTERS + 1)
        if sum(map(len, lines)) > MOST_CHARACTERS or len(lines) > MOST_LINES:
            raise BadInput(f"the file is too large; the limit is {MOST_CASES} cases and 4 MB")
        for name, pattern in OTHER_FORMATS.items():
            if re.search(pattern, "".join(lines[:MOST_TITLE_LINES])):
                raise BadInput(f"this is {name}, which machmeter cannot read; list m, k and n")
        table = _find_table(lines, operation, given)
        cases = list(table.cases())
        if not 1 <= len(cases) <= MOST_CASES:
            raise BadInput(f"it has {len(cases)} cases, and must have 1 to {MOST_CASES}")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    if unread := table.unread_columns():
        note(f"{path}: these columns are ignored: {', '.join(unread)}")
    if overridden := [name for name in typed if name in table.header]:
        note(f"{path}: its cells replace the command line's {' and '.join(overridden)}")
    return cases


@dataclass(frozen=True)
class Table:
    operation: str
    given: Mapping[str, str]
    separator: str
    titles: Sequence[str]
    header: Sequence[str]
    """The field that each column holds, or "" for one that is not ours."""
    rows: Sequence[Row]

    def cases(self) -> Iterator[Case]:
        above: list[Case] = []
        for row in self.rows:
            try:
                self._check_quotes(row)
                if self._is_total(row, above):
                    note(f"line {row.line} is taken for a total, and is not run")
                else:
                    above.append(self._case(row.cells))
                    yield above[-1]
            except BadInput as error:
                raise BadInput(f"line {row.line}: {error}") from None

    def unread_columns(self) -> list[str]:
        filled = {place for row in self.rows for place, cell in enumerate(row.cells) if cell}
        unread = sorted(place for place in filled if not any(self.header[place : place + 1]))
        return [self.titles[p] or f"number {p + 1}" for p in unread if p < len(self.titles)]

    def _check_quotes(self, row: Row) -> None:
        """A quote in a note can swallow the rows below it, and a second one can hide that."""
        hides_a_case = False
        for inner in rows_in([line.replace('"', "") for line in row.text[1:]], self.separator):
            with contextlib.suppress(BadInput):
                hides_a_case |= bool(self._case(inner.cells))
        if hides_a_case or has_open_quote(row, self.separator):
            raise BadInput("a quote opens here and is not closed on this line")

    def _is_total(self, row: Row, above: Sequence[Case]) -> bool:
        """A case may be named "total" too, but its extents are not the sums of those above it."""
        if not any(re.fullmatch(r"(?i)(grand |sub-?)?totals?:?", cell) for cell in row.cells):
            return False
        try:
            extents = self._case(row.cells).extents
        except BadInput:
            return True
        sums: Counter[str] = Counter()
        for case in reversed(above):
            sums.update(case.extents)
            if all(sums[name] == n for name, n in extents.items() if name in self.header):
                return True
        return False

    def _case(self, cells: Sequence[str]) -> Case:
        if any(cells[len(self.header) :]):
            raise BadInput("more cells than the header; put quotes round a cell with a separator")
        fields = {name: c for name, c in zip(self.header, cells, strict=False) if name and c}
        if self.operation not in FORMS:
            return make_case(self.operation, {**self.given, **fields})
        listed = re.findall(r"[^\s,;]+\s*=\s*[^\s;]*[^\s,;]|[^\s,;]+", fields.pop("extents", ""))
        fields = {**self.given, **fields, **parse_words(self.operation, listed)}
        return make_case(self.operation, _for_equation(fields))


def _find_table(lines: Sequence[str], operation: str, given: Mapping[str, str]) -> Table:
    """The header is the first row that names the columns, under whichever separator does that."""
    required: Iterable[str] = FIXED_INDICES.get(operation, ["equation"])
    if declared := declaration_of(operation):
        required = (name for name, each in declared.settings.items() if each is Parameter.empty)
    needed = [name for name in required if name not in given]
    for separator in SEPARATORS:
        for row in _first_rows(lines, separator):
            header = [_column(cell, operation) for cell in row.cells]
            if any(header) and all(name in header for name in needed):
                ((commonest, count),) = Counter(filter(None, header)).most_common(1)
                if count > 1:
                    raise BadInput(f"there are two columns named {commonest!r}")
                below = (r for r in rows_in(lines, separator) if r.line > row.line)
                rows = [each for each in below if each.cells != row.cells]
                if len(rows) > 2 * MOST_CASES:
                    raise BadInput(f"it has {len(rows)} rows; the limit is {MOST_CASES} cases")
                return _with_type_column(
                    Table(operation, given, separator, row.cells, header, rows)
                )
    columns = ", ".join(needed) or "of any extent"
    raise BadInput(f"no header row has the columns {columns}; the file must be CSV in UTF-8")


def _first_rows(lines: Sequence[str], separator: str) -> Iterator[Row]:
    with contextlib.suppress(BadInput):  # under the wrong separator, a cell may be far too long
        yield from rows_in([line[:LONGEST_HEADER] for line in lines[:MOST_TITLE_LINES]], separator)


def _with_type_column(table: Table) -> Table:
    """A column named "type" may as well hold "decode" or "prefill", so its cells decide."""
    titles = [title.lower() for title in table.titles]
    if "type" in titles and "dtype" not in table.header:
        place = titles.index("type")
        for cell in {cell for row in table.rows for cell in row.cells[place : place + 1]}:
            with contextlib.suppress(BadInput):
                parse_dtype(cell)
                header = [*table.header[:place], "dtype", *table.header[place + 1 :]]
                return replace(table, header=header)
    return table


def _column(title: str, operation: str) -> str:
    if declared := declaration_of(operation):
        return setting_named(declared, title)
    name = re.sub(r"[\s_-]", "", title.lower())
    name = COLUMN_ALIASES.get(name, name)
    if operation in FIXED_INDICES:
        return name if name in (*indices_of(operation), "dtype", "layout") else ""
    if re.fullmatch("[a-zA-Z]", title):
        return title
    return name if name in (*SETTINGS, "extents") else ""


def _for_equation(fields: dict[str, str]) -> dict[str, str]:
    """Only this row's indices. A title's letter case matters only if the equation uses both."""
    equation = fields.get("equation", "")
    chosen = {name: fields[name] for name in SETTINGS if name in fields}
    for index in filter(str.isalpha, equation):
        titles = [index] if index.swapcase() in equation else [index, index.swapcase()]
        if title := next((title for title in titles if title in fields), None):
            chosen[index] = fields[title]
    return chosen
