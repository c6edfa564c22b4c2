"""Reads a function's signature from its source, as it may not import until it is built."""

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path

USUAL_CALL = "matmul(a, b, out)"
OUTPUT_NAMES = {"c", "d", "dest", "dst", "o", "out", "output", "res", "result", "y", "z"}


def call_of(source: Path, module: str, function: str, arrays: str) -> tuple[str, str]:
    """How the adapter should call it, and anything that the user must know about that."""
    definitions = list(_definitions(source, module, function))
    if len(definitions) != 1:
        return USUAL_CALL, f"{module}.{function} is taken to write a @ b into its third argument."
    arguments = definitions[0].args
    names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    required = names[: len(names) - len(arguments.defaults)]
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


def _definitions(source: Path, module: str, function: str) -> Iterator[ast.FunctionDef]:
    """A package often imports the function from one of its own modules."""
    for top in (source, source / "src"):
        place = top.joinpath(*module.split("."))
        for path in (place.with_suffix(".py"), *place.rglob("*.py")):
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                for node in ast.parse(path.read_bytes()).body:
                    if isinstance(node, ast.FunctionDef) and node.name == function:
                        yield node
