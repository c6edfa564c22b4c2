"""Takes out of an environment all that came with a commit, so that the next starts afresh."""

import importlib.metadata
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from machmeter.asv_glue.toolchain import name_of

BASELINE = "machmeter-baseline.txt"


def note_baseline(site_packages: Path) -> None:
    """Called on a new environment, which holds only its tools and the matrix's pins."""
    names = [BASELINE, *(entry.name for entry in site_packages.iterdir())]
    (site_packages / BASELINE).write_text("\n".join(names), encoding="utf-8")


def installed_since(site_packages: Path) -> list[str]:
    baseline = _baseline(site_packages)
    return [entry.name for entry in site_packages.iterdir() if entry.name not in baseline]


def dependencies(site_packages: Path) -> set[str]:
    """What pip has installed unasked."""
    marks = ("REQUESTED", "direct_url.json")
    added = _distributions(site_packages, installed_since(site_packages))
    return {name_of(each) for each in added if not any((each / m).exists() for m in marks)}


def replaced(site_packages: Path) -> set[str]:
    """The tools and pins that have given way to another version."""
    first = _distributions(site_packages, _baseline(site_packages))
    return {name_of(each) for each in first if not each.exists()}


def other_copies(site_packages: Path, folders: Iterable[str]) -> list[str]:
    """The metadata of the project, where it is installed in those folders too."""
    added = _distributions(site_packages, installed_since(site_packages))
    own = {*map(name_of, added)} - dependencies(site_packages)
    found = (each for folder in folders for each in Path(folder).glob("*.dist-info"))
    return [str(each.resolve()) for each in found if name_of(each) in own]


def remove(site_packages: Path, added: Collection[str]) -> None:
    for folder in _distributions(site_packages, added):
        for file in importlib.metadata.PathDistribution(folder).files or ():
            (site_packages / file).unlink(missing_ok=True)  # a folder may be shared with a pin
    for entry in (site_packages / name for name in added):
        is_a_folder = entry.is_dir() and not entry.is_symlink()
        shutil.rmtree(entry) if is_a_folder else entry.unlink(missing_ok=True)


def _baseline(site_packages: Path) -> list[str]:
    return (site_packages / BASELINE).read_text(encoding="utf-8").splitlines()


def _distributions(site_packages: Path, names: Iterable[str]) -> list[Path]:
    return [site_packages / name for name in names if name.endswith(".dist-info")]
