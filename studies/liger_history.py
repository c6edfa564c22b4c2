"""`make liger_history`: releases of Liger-Kernel as the commits of a repository, and their history.

pip fetches the wheels. Offline, set PIP_NO_INDEX=1 and name their folder in PIP_FIND_LINKS.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from machmeter.gpu.nvml import gpu_is_present
from machmeter.results.commits import git
from studies.scratch_projects import commit_all, machmeter

PYPROJECT = """\
[project]
name = "liger-kernel"
version = "{release}"

[tool.setuptools.packages.find]
where = ["src"]
"""


def commit_release(repository: Path, release: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
        if subprocess.call([sys.executable, "-m", "pip", *download, f"liger-kernel=={release}"]):
            sys.exit(f"pip has no wheel of liger-kernel {release}")
        shutil.rmtree(repository / "src", ignore_errors=True)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            package = [name for name in wheel.namelist() if name.startswith("liger_kernel/")]
            wheel.extractall(repository / "src", package)
    (repository / "pyproject.toml").write_text(PYPROJECT.format(release=release))
    commit_all(repository, f"Liger-Kernel {release}")
    git(repository, "tag", f"v{release}")


def make_repository(repository: Path, releases: Sequence[str]) -> None:
    git(repository, "init")
    for release in releases:
        commit_release(repository, release)
    machmeter(repository, "init")
    for template in ("adapter.py", "matmul.py"):
        (repository / "benchmarks" / template).unlink()
    shutil.copy(Path(__file__).with_name("liger_suite.py"), repository / "benchmarks" / "liger.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the repository and its pages")
    parser.add_argument("releases", nargs="*", default=["0.7.0", "0.8.7"], help="oldest first")
    asked = parser.parse_args()
    if asked.folder.exists():
        parser.error(f"{asked.folder} exists already")
    if not gpu_is_present():
        parser.error("there is no GPU")
    asked.folder.mkdir(parents=True)
    make_repository(asked.folder, asked.releases)
    status = machmeter(asked.folder, "run", "ALL").status
    print((report := machmeter(asked.folder, "report", "--history", "--format=markdown")).output)
    sys.exit(report.status or status)


if __name__ == "__main__":
    main()
