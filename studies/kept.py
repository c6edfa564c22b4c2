"""Keeps each step of a long study, so that a run which is cut short can go on."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


def kept(folder: Path, name: str, measure: Callable[[], object]) -> Any:
    if not (path := folder / f"{name}.json").exists():
        path.write_text(json.dumps(measure()), encoding="utf-8")
    return json.loads(path.read_bytes())
