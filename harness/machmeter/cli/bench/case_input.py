"""Makes a case from named pieces of text: command-line words, or the cells of a table's row."""

import ast
import contextlib
import re
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal

from machmeter.core import FLOAT8, PRECISIONS, Case, Declaration
from machmeter.core.declaration import is_dtype_setting
from machmeter.core.errors import BadInput, check_choice
from machmeter.core.text import printable
from machmeter.operations import (
    addmm_case,
    contraction_case,
    copy2d_case,
    matmul_case,
    operation_named,
    transpose_case,
)
from machmeter.operations.equations import FORMS

FIXED_INDICES = {"matmul": "mkn", "addmm": "mkn", "copy2d": "mn"}
OPTIONAL_INDICES = {"matmul": "b"}
SETTINGS = ("dtype", "layout", "equation")
DTYPE_SPELLINGS = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float", "single"),
    "float64": ("fp64", "f64", "double"),
    FLOAT8: ("float8", "fp8", "f8", "e4m3", "fp8_e4m3", "float8_e4m3fn"),
}
MOST_DIGITS = 18  # an extent must fit in 64 bits


def note(text: str) -> None:
    print(f"machmeter: {printable(text)}", file=sys.stderr)


def note_grouped_digits(fields: Mapping[str, str]) -> None:
    """On a command line, 64,128 is as likely to be meant as two sizes."""
    for name, text in fields.items():
        if name not in SETTINGS and re.fullmatch(r"[1-9]\d*([,\s]\d{3})+", text):
            size = parse_extent(name, text)
            note(f"{name}={text} is read as {size}; for several sizes, give each a row in --cases")


def parse_words(operation: str, words: Sequence[str]) -> dict[str, str]:
    """`m=1024` gives an extent; any other word is an equation."""
    declared = declaration_of(operation)
    fields: dict[str, str] = {}
    for word in words:
        name, equals, value = (part.strip() for part in word.partition("="))
        name = "b" if name.lower() == "batch" and operation in OPTIONAL_INDICES else name
        if declared:
            if not equals:
                raise BadInput(f"{word!r} is not a setting such as rows=1024")
            name = setting_named(declared, name) or name
        elif not equals and operation not in FIXED_INDICES:
            name, value = "equation", word
        elif not re.fullmatch("[a-zA-Z]", name) or not equals:
            raise BadInput(f"{word!r} is not an extent such as m=1024")
        elif operation in FIXED_INDICES:
            name = name.lower()
            check_choice(f"{operation} extent", name, indices_of(operation))
        if name in fields:
            raise BadInput(f"{name} is given twice: {fields[name]!r} and {value!r}")
        fields[name] = value
    return fields


def declaration_of(operation: str) -> Declaration | None:
    return found if isinstance(found := operation_named(operation), Declaration) else None


def setting_named(declared: Declaration, title: str) -> str:
    """Letter case and separators matter only between two settings that differ in nothing else."""
    if title in declared.settings:
        return title
    names = {re.sub(r"[\s_-]", "", name.lower()): name for name in declared.settings}
    return names.get(re.sub(r"[\s_-]", "", title.lower()), "")


def parse_setting(name: str, text: str) -> object:
    if is_dtype_setting(name):
        with contextlib.suppress(BadInput):
            return parse_dtype(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[1-9]\d{0,2}([,_\s]\d{3})+|[1-9]\d*(\.0+|[eE]\+?\d+)", text):
        return parse_extent(name, text)
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    if isinstance(value, tuple) and not text.startswith("("):
        raise BadInput(f"{name}={text} is ambiguous; write a tuple in brackets, or use --cases")
    return value


def indices_of(operation: str) -> list[str]:
    return [*FIXED_INDICES[operation], *OPTIONAL_INDICES.get(operation, "")]


def make_case(operation: str, fields: Mapping[str, str]) -> Case:
    if declared := declaration_of(operation):
        return declared.case({n: parse_setting(n, text) for n, text in fields.items() if text})
    precision, layout = parse_dtype(fields["dtype"]), fields["layout"].strip()
    extents = {name: parse_extent(name, fields[name]) for name in fields if name not in SETTINGS}
    if missing := [index for index in FIXED_INDICES.get(operation, "") if index not in extents]:
        raise BadInput(f"{operation} needs an extent for {' and '.join(missing)}")
    m, k, n = (extents.get(index, 0) for index in "mkn")
    if operation == "matmul":
        return matmul_case(m, k, n, precision, layout.upper() or "NN", batch=extents.get("b", 1))
    layout = layout.lower() or "row"
    if operation == "addmm":
        return addmm_case(m, k, n, precision, layout)
    if operation == "copy2d":
        return copy2d_case(m, n, precision, layout)
    if "equation" not in fields:
        _, example = FORMS[operation]
        raise BadInput(f'{operation} needs an equation, in quotes, such as "{example}"')
    check_choice(f"{operation} layout", layout, ["row"])
    make = contraction_case if operation == "contraction" else transpose_case
    return make(fields["equation"], precision, name="", **extents)


def parse_dtype(text: str) -> str:
    spelling = text.strip().lower().rpartition(".")[2]  # torch.float16 too
    name = next((name for name, others in DTYPE_SPELLINGS.items() if spelling in others), spelling)
    known = (*PRECISIONS, FLOAT8)
    check_choice("dtype", name if name in known else text, known)
    return name


def parse_extent(index: str, text: str) -> int:
    """A whole number, as typed or as a spreadsheet formats it: 4096, 4,096, 4 096, 4096.00."""
    number = text.strip()
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", number):
        whole, grouped = number[:-4], number[:-4] + "000"
        raise BadInput(f"extent {index}={text!r} may mean {whole} or {grouped}; write it in full")
    if grouping := re.fullmatch(r"([1-9]\d{0,2}([,.'’_\s])\d{3}(?:\2\d{3})*)([.,]0+)?", number):
        number = grouping[1].replace(grouping[2], "")
    if parts := re.fullmatch(r"\+?\d+(?:[.,](\d*))?(?:[eE]\+?(\d\d?))?", number):
        decimals, exponent = parts[1], int(parts[2] or 0)
        if decimals and len(decimals) < exponent:  # the last digits are not shown
            raise BadInput(f"extent {index}={text!r} may have been rounded; write it in full")
        value = Decimal(number.replace(",", "."))
        if 1 <= value < 10**MOST_DIGITS and value == int(value):
            return int(value)
    raise BadInput(f"extent {index}={text!r} is not a positive integer of at most 18 digits")
