"""`machmeter bisect`."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asv_project import SCRIPTED, Project, scripted_kernel
from machmeter.gate.bisection import Culprit, bisect, left_unexplained, parts_of
from machmeter.gate.finding import Finding
from machmeter.gate.summary import Summary
from machmeter.results.commits import Commit
from machmeter.results.record import Record, job_named

STATES = {
    "same": dict(verdict="same", head_seconds=1),
    "slower": dict(verdict="slower", head_seconds=2),
    "wrong": dict(verdict="wrong", head_seconds=None, head_status="wrong"),
    "more host time": dict(verdict="same", head_seconds=1, host_verdict="more"),
    "hidden": dict(verdict="unsure", head_seconds=1, blind_spot="another test"),
    "new": dict(verdict="new", head_seconds=1, base_seconds=None),
    "unbuildable": dict(verdict="wrong", head_seconds=None, head_status="error"),
}


def summary(state):
    row = dict(benchmark="toy.A", case="c", implementation="ours", environment="")
    fields = dict(base_seconds=1, processes=2, host_verdict="same") | STATES[state]
    return Summary([Finding(**row, **fields)], [])


@given(st.data(), st.integers(1, 200), st.sampled_from(["slower", "wrong", "more host time"]))
def test_it_finds_the_first_bad_commit_or_the_least_range_that_holds_it(data, count, fault):
    first_bad = data.draw(st.integers(0, count - 1))
    broken = data.draw(st.sets(st.integers(0, count - 1), max_size=20)) - {count - 1}
    asked = []

    def judge(commit, patterns):
        asked.append(place := int(commit.hash))
        return summary(
            "unbuildable" if place in broken else fault if place >= first_bad else "same"
        )

    culprit = bisect([Commit(str(n), "") for n in range(count)], summary(fault), judge)
    *unjudged, last = places = [int(each.hash) for each in culprit.commits]
    assert first_bad in places
    assert set(unjudged) <= broken
    assert last not in broken
    assert len(asked) <= math.ceil(math.log2(count)) + 2 * len(broken)


def test_a_commit_that_does_not_have_the_wrong_row_yet_is_good():
    absent = Record(job=job_named("toy.A.track_seconds", "c", "ours"), status="skipped")

    def judge(commit, patterns):
        return summary("wrong") if int(commit.hash) >= 5 else Summary([], [absent])

    commits = [Commit(str(n), "") for n in range(8)]
    assert bisect(commits, summary("wrong"), judge).commits == [commits[5]]


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from(["hidden", "new"]))
def test_a_range_is_judged_in_parts_where_a_test_has_changed_or_come(changed, slowed, state):
    def gate(base, head, patterns):
        within = range(int(base.hash) + 1, int(head.hash) + 1)
        return summary(state if changed in within else "slower" if slowed in within else "same")

    parts = list(parts_of([Commit(str(n), "") for n in range(41)], [], gate))
    verdicts = {
        int(each.hash): part.summary.findings[0].verdict
        for part in parts
        for each in part.commits[1:]
    }
    assert [n for n, verdict in verdicts.items() if verdict in ("unsure", "new")] == [changed]
    assert sum(bool(part.doubt) for part in parts if not part.has_regressed) == (state == "hidden")
    assert [*verdicts] == [*range(1, 41)]
    assert verdicts[slowed] == "slower" or slowed == changed
    assert len(parts) <= 7


@pytest.mark.parametrize("base_fails", [False, True])
def test_a_wrong_row_has_regressed_unless_it_fails_at_the_base_too(base_fails):
    wrong = replace(summary("wrong").findings[0], base_seconds=None, base_fails=base_fails)
    commits = [Commit(str(n), "") for n in range(9)]
    (part,) = parts_of(commits, [], lambda *_: Summary([wrong], []))
    assert part.has_regressed != base_fails


def test_a_fault_that_the_culprit_lacks_is_left_unexplained():
    assert left_unexplained(summary("slower"), Culprit([], summary("wrong")))
    assert not left_unexplained(summary("slower"), Culprit([], summary("slower")))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bisect"), SCRIPTED.format(names=("ours",)))
    project.commit("Start", scripted_kernel(ours=1e-3))
    project.commit("Drop a term", scripted_kernel(ours=0))
    project.commit("Break the build", "not Python (")
    project.commit("Mend the build", scripted_kernel(ours=0))
    return project


@pytest.mark.slow
def test_through_asv(project):
    output, _ = project.machmeter("bisect", "main~3", "main", "-b", "ours", status=1)
    culprit = project.git("rev-parse", "main~2").strip()
    assert output.endswith(f"The first bad commit is:\n{culprit} Drop a term\n")


def test_commits_in_the_wrong_order(project):
    assert "must be an ancestor" in project.machmeter("bisect", "main", "main~3", status=2)[1]
