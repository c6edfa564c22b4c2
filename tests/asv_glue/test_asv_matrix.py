"""A pinned library, from a folder of wheels, beside the caller's own."""

import importlib.metadata

import pytest

from asv_project import Project
from wheels import wheel

pytestmark = pytest.mark.slow
BENCHMARKS = """
    import pluggy, numpy

    def track_pluggy():
        return int(pluggy.__version__.split(".")[0])
"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix")
    wheel(folder, "pluggy", "99.0", {"pluggy/__init__.py": "__version__ = '99.0'"})
    project = Project(folder, BENCHMARKS, matrix={"req": {"pluggy": [None, "99.0"]}})
    project.write("benchmarks/__init__.py", "")
    commit = project.commit("Start", kernel="")
    project.asv("run", PIP_FIND_LINKS=str(folder))
    return project, commit


def test_a_pin_is_a_series_of_its_own(measured):
    project, commit = measured
    seen = {
        result.params.get("pluggy"): result.get_result_value("toy.track_pluggy", [])
        for result in project.results(commit)
    }
    assert seen == {None: [int(importlib.metadata.version("pluggy").split(".")[0])], "99.0": [99]}
    for shared in ("numpy", "torch"):
        assert not list(project.root.glob(f".asv/env/*/lib/*/site-packages/{shared}"))
    project.asv("publish")
    assert len(list(project.root.glob(".asv/html/graphs/arch-*/**/toy.track_pluggy.json"))) == 2


def test_the_report_says_that_results_are_plain_asvs(measured):
    assert "are from plain asv benchmarks" in measured[0].machmeter("report", status=2)[1]
