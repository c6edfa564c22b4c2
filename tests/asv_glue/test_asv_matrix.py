"""A pinned library, from a folder of wheels, beside the caller's own."""

import importlib.metadata
import zipfile

import pytest

from asv_project import Project

BENCHMARKS = """
    import pluggy, numpy

    def track_pluggy():
        return int(pluggy.__version__.split(".")[0])
"""


def write_wheel(folder, name, version):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", f"__version__ = {version!r}")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        wheel.writestr(f"{info}/RECORD", "")


@pytest.mark.slow
def test_a_pin_is_a_series_of_its_own(tmp_path):
    write_wheel(tmp_path, "pluggy", "99.0")
    project = Project(tmp_path, BENCHMARKS, {}, matrix={"req": {"pluggy": [None, "99.0"]}})
    commit = project.commit("Start", kernel="")
    project.asv("run", PIP_FIND_LINKS=str(tmp_path))

    seen = {
        result.params.get("pluggy"): result.get_result_value("toy.track_pluggy", [])
        for result in project.results(commit)
    }
    assert seen == {None: [int(importlib.metadata.version("pluggy").split(".")[0])], "99.0": [99]}
    for shared in ("numpy", "torch"):
        assert not list(project.root.glob(f".asv/env/*/lib/*/site-packages/{shared}"))
    project.asv("publish")
    assert len(list(project.root.glob(".asv/html/graphs/arch-*/**/toy.track_pluggy.json"))) == 2
