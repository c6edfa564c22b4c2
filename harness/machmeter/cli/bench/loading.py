"""Runs the user's files, which register their implementations."""

import importlib.util
import re
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path

from machmeter.core.errors import BadInput, one_line


def load_files(paths: Sequence[Path]) -> None:
    for path in dict.fromkeys(path.resolve() for path in paths):
        if not path.is_file():
            raise BadInput(f"cannot load {path}: no such file")
        sys.path.insert(0, str(path.parent))  # it imports its neighbours, as a script would
        # Not its own name, which may be a library's; and no dots, which would mean a package.
        name = re.sub(r"\W", "_", str(path))
        loader = SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
            raise BadInput(f"cannot load {path}{''.join(lines[-1:])}: {one_line(error)}") from None
