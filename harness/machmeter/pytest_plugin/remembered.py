"""Remembers what a worker has found at one commit, so that the next need not find it again."""

import os
import pickle
import tempfile
from typing import Generic, TypeVar

Found = TypeVar("Found")


class Remembered(Generic[Found]):
    """Workers come and go, and each inherits this open file."""

    def __init__(self) -> None:
        self._descriptor, path = tempfile.mkstemp(prefix="machmeter-")
        os.unlink(path)  # noqa: PTH108

    def find(self, key: object) -> Found | None:
        return self._all().get(key)

    def add(self, key: object, found: Found) -> None:
        os.pwrite(self._descriptor, pickle.dumps(self._all() | {key: found}), 0)

    def _all(self) -> dict[object, Found]:
        held = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        return pickle.loads(held) if held else {}
