"""Writes files safely in the face of an interrupt, a full disk or another command."""

import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from machmeter.core.errors import BadInput


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` in one step if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")  # pids repeat across nodes
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def require_room(folder: Path) -> None:
    """Writes a block, since a quota does not show in the disk's free space."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        raise BadInput(f"cannot write in {folder}: {error.strerror}") from None


def wait_for_lock(path: Path, holder: str) -> filelock.BaseFileLock:
    """Returns the lock, held. The system releases it if this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"machmeter: waiting for {holder} to end", file=sys.stderr, flush=True)
        lock.acquire()
    return lock


def require_writable(path: Path) -> None:
    """This comes before long work whose result would go there."""
    if not path.parent.is_dir() or path.is_dir():
        raise BadInput(f"cannot write {path}: its folder is missing, or it is one itself")
