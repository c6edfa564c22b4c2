"""Makes a case from named pieces of text: command-line words, or the cells of a table's row."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from machmeter.core import PRECISIONS, Case
from machmeter.errors import BadInput, check_choice
from machmeter.operations import OPERATIONS, contraction_case, copy2d_case, matmul_case

FIXED_INDICES = {"matmul": "mkn", "copy2d": "mn"}
SETTINGS = ("dtype", "layout", "equation")
DTYPE_SPELLINGS = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float", "single"),
    "float64": ("fp64", "f64", "double"),
}
MOST_DIGITS = 18  # an extent must fit in 64 bits


def parse_words(operation: str, words: Sequence[str]) -> dict[str, str]:
    """`m=1024` gives an extent; a contraction's other word is its equation."""
    check_choice("operation", operation, OPERATIONS)
    fields: dict[str, str] = {}
    for word in words:
        name, equals, value = (part.strip() for part in word.partition("="))
        if not equals and operation not in FIXED_INDICES:
            name, value = "equation", word
        elif not re.fullmatch("[a-zA-Z]", name) or not equals:
            raise BadInput(f"{word!r} is not an extent such as m=1024")
        elif operation in FIXED_INDICES:
            name = name.lower()
            check_choice(f"{operation} extent", name, list(FIXED_INDICES[operation]))
        if name in fields:
            raise BadInput(f"{name} is given twice: {fields[name]!r} and {value!r}")
        fields[name] = value
    return fields


def make_case(operation: str, fields: Mapping[str, str]) -> Case:
    precision, layout = parse_dtype(fields["dtype"]), fields["layout"].strip()
    extents = {name: parse_extent(name, fields[name]) for name in fields if name not in SETTINGS}
    if missing := [index for index in FIXED_INDICES.get(operation, "") if index not in extents]:
        raise BadInput(f"{operation} needs an extent for {' and '.join(missing)}")
    if operation == "matmul":
        m, k, n = (extents[index] for index in "mkn")
        return matmul_case(m, k, n, precision, layout.upper() or "NN")
    if operation == "copy2d":
        return copy2d_case(extents["m"], extents["n"], precision, layout.lower() or "row")
    if "equation" not in fields:
        raise BadInput('contraction needs an equation, in quotes, such as "ik,kj->ij"')
    check_choice("contraction layout", layout.lower() or "row", ["row"])
    return contraction_case(fields["equation"], precision, name="", **extents)


def parse_dtype(text: str) -> str:
    spelling = text.strip().lower().rpartition(".")[2]  # torch.float16 too
    name = next((name for name, others in DTYPE_SPELLINGS.items() if spelling in others), spelling)
    check_choice("dtype", name if name in PRECISIONS else text, PRECISIONS)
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
