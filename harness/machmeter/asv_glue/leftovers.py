"""Takes out of an environment all that came with a commit, so that the next starts afresh."""

import re
import shutil
from collections.abc import Collection, Iterable
from importlib.metadata import PathDistribution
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


def dependencies(site_packages: Path) -> dict[str, str]:
    """What pip has installed unasked, with its version."""
    found = _added(site_packages, is_asked_for=False)
    return {name_of(each): each.stem.partition("-")[2] for each in found}


def of_dependencies(site_packages: Path) -> list[str]:
    """The files and folders that only they have put there."""

    def tops(distributions: list[Path]) -> set[str]:
        listed = (PathDistribution(each).read_text("RECORD") or "" for each in distributions)
        return {top for text in listed for top in re.findall(r"(?m)^[^/,]+", text)}

    own, theirs = (tops(_added(site_packages, is_asked_for=each)) for each in (True, False))
    return sorted(theirs - own)


def needs_with_urls(site_packages: Path) -> list[str]:
    """Those of the project and of its dependencies that name a URL."""
    added = _distributions(site_packages, installed_since(site_packages))
    return [need for each in added for need in PathDistribution(each).requires or () if "@" in need]


def replaced(site_packages: Path) -> set[str]:
    """The tools and pins that have given way to another version."""
    first = _distributions(site_packages, _baseline(site_packages))
    return {name_of(each) for each in first if not each.exists()}


def other_copies(site_packages: Path, folders: Iterable[str]) -> list[str]:
    """The metadata of the project, where it is installed in those folders too."""
    own = {*map(name_of, _added(site_packages, is_asked_for=True))}
    found = (each for folder in folders for each in Path(folder).glob("*.dist-info"))
    return [str(each.resolve()) for each in found if name_of(each) in own]


def remove(site_packages: Path, added: Collection[str]) -> None:
    for folder in _distributions(site_packages, added):
        for file in PathDistribution(folder).files or ():
            (site_packages / file).unlink(missing_ok=True)  # a folder may be shared with a pin
    for entry in (site_packages / name for name in added):
        is_a_folder = entry.is_dir() and not entry.is_symlink()
        shutil.rmtree(entry) if is_a_folder else entry.unlink(missing_ok=True)


def _added(site_packages: Path, *, is_asked_for: bool) -> list[Path]:
    def is_unasked(metadata: Path) -> bool:
        """Other installers do not say, so what they install counts as the project."""
        by_pip = (PathDistribution(metadata).read_text("INSTALLER") or "").strip() == "pip"
        return by_pip and not (metadata / "REQUESTED").exists()

    added = _distributions(site_packages, installed_since(site_packages))
    return [each for each in added if is_unasked(each) != is_asked_for]


def _baseline(site_packages: Path) -> list[str]:
    return (site_packages / BASELINE).read_text(encoding="utf-8").splitlines()


def _distributions(site_packages: Path, names: Iterable[str]) -> list[Path]:
    return [site_packages / name for name in names if name.endswith(".dist-info")]
