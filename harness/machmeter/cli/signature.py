"""Reads a function's signature from its source, as it may not import until it is built."""

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

USUAL_CALL = "matmul(a, b, out)"
OUTPUT_NAMES = {"c", "d", "dest", "dst", "o", "out", "output", "res", "result", "y", "z"}


class Signature(NamedTuple):
    text: str
    required: list[str]
    most_positional: int

    def takes(self, count: int) -> bool:
        return len(self.required) <= count <= self.most_positional


def call_of(source: Path, module: str, function: str, arrays: str) -> tuple[str, str]:
    """How the adapter should call it, and anything that the user must know about that."""
    definitions = list(_definitions(source, module, function))
    if len(definitions) != 1:
        return USUAL_CALL, f"{module}.{function} is taken to write a @ b into its third argument."
    arguments = definitions[0].args
    names, required = _positional(arguments), _required(arguments)
    if names[2:] and names[2].lower() in OUTPUT_NAMES and len(required) <= 3:
        return USUAL_CALL, ""
    if len(required) == 2:
        if "out" in (*names, *(each.arg for each in arguments.kwonlyargs)):
            return "matmul(a, b, out=out)", ""
        copy = (
            "out.copy_(matmul(a, b))" if arrays == "torch" else "out.__setitem__(..., matmul(a, b))"
        )
        return copy, f"{function} has no output argument, so the copy of its result is timed too."
    return USUAL_CALL, (
        f"{function}({ast.unparse(arguments)}) may not take (a, b, out). Edit the adapter's last "
        "line so that it leaves a @ b in out."
    )


def signature_of(source: Path, module: str, function: str) -> Signature | None:
    """Gives None if its source does not say."""
    found = [each.args for each in _definitions(source, module, function)]
    if len(found) != 1 or found[0].vararg:
        return None
    (arguments,) = found
    needs_keywords = any(default is None for default in arguments.kw_defaults)
    most = -1 if needs_keywords else len(_positional(arguments))
    return Signature(ast.unparse(arguments), _required(arguments), most)


def uses_triton(source: Path, module: str) -> bool:
    return any(b"import triton" in path.read_bytes() for path in _files(source, module))


def _positional(arguments: ast.arguments) -> list[str]:
    return [each.arg for each in (*arguments.posonlyargs, *arguments.args)]


def _required(arguments: ast.arguments) -> list[str]:
    return (names := _positional(arguments))[: len(names) - len(arguments.defaults)]


def _definitions(source: Path, module: str, function: str) -> Iterator[ast.FunctionDef]:
    for path in _files(source, module):
        with contextlib.suppress(SyntaxError, ValueError):
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.FunctionDef) and node.name == function:
                    yield node


def _files(source: Path, module: str) -> Iterator[Path]:
    """A package often imports the function from one of its own modules."""
    for top in (source, source / "src"):
        place = top.joinpath(*module.split("."))
        yield from filter(Path.is_file, (place.with_suffix(".py"), *place.rglob("*.py")))
