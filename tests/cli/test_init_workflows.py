"""What the workflows do, with their conditions evaluated and their scripts run here."""

import re
import subprocess

import pytest
import yaml

from asv_project import offline_env
from support import ROOT

GATE, HISTORY = (
    yaml.safe_load((ROOT / f".github/workflows/machmeter-{name}.yml").read_text())
    for name in ("gate", "history")
)


def holds(condition, context):
    """Knows as much of GitHub's expressions as the workflows use."""
    text = condition.removeprefix("${{").removesuffix("}}").replace("!cancelled()", "True")
    text = re.sub(r"\b(github|needs|vars)\.[\w.]+", lambda name: repr(context.get(name[0])), text)
    return eval(f"({text.replace('&&', ' and ').replace('||', ' or ')})")


def steps_of_a_push(branch="main", default="main", visibility="public", fails="", **variables):
    """The command or the action of each step that would run."""
    context = {
        "github.ref_name": branch,
        "github.event.repository.default_branch": default,
        "github.event.repository.visibility": visibility,
    } | {f"vars.{name}": value for name, value in variables.items()}
    if not {branch, "**"} & set(HISTORY[True]["push"]["branches"]):  # YAML reads "on" as true
        return ""
    ran = []
    for name, job in HISTORY["jobs"].items():
        is_clear = all(value == "success" for key, value in context.items() if "needs" in key)
        condition = job.get("if", "True")
        runs = (is_clear or "cancelled()" in condition) and holds(condition, context)
        ending = "failure" if name == fails else "success"
        context[f"needs.{name}.result"] = ending if runs else "skipped"
        ran += [step.get("run") or step["uses"] for step in job["steps"] if runs]
    return "\n".join(ran)


@pytest.mark.parametrize("fails", ["", "measure"])
@pytest.mark.parametrize(
    ("visibility", "told", "is_published"),
    [
        ("public", None, True),
        ("private", None, False),
        ("internal", None, False),
        (None, None, False),
        ("private", "false", False),
        ("private", "true", True),
    ],
)
def test_a_private_repositorys_pages_are_published_only_when_told(
    visibility, told, is_published, fails
):
    steps = steps_of_a_push(visibility=visibility, fails=fails, MACHMETER_PUBLISH_PAGES=told)
    assert "machmeter results push" in steps
    assert ("actions/deploy-pages" in steps) == is_published


@pytest.mark.parametrize("default", ["main", "master", "release/2"])
def test_the_history_is_of_the_default_branch_and_no_other(default):
    assert "machmeter fleet" in steps_of_a_push(default, default)
    assert steps_of_a_push("topic", default) == ""


def test_a_push_to_another_branch_does_not_drop_a_run_that_waits():
    assert "${{ github.ref }}" in HISTORY["concurrency"]["group"]


def test_the_gates_workflow_starts_on_a_public_repository():
    assert [*GATE[True]] == ["pull_request", "workflow_call"]
    assert GATE[True]["pull_request"] is None
    assert "github.run_attempt == 1" in GATE["jobs"]["approval"]["steps"][0]["if"]
    assert GATE["jobs"]["gate"]["needs"] == "approval"


def shell(folder, script, **env):
    command, env = ["bash", "-e", "-c", script], offline_env(folder) | env
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("at_base", "side"),
    [
        ("asv.conf.json .github/machmeter-requirements.txt", "base"),
        ("asv.conf.json", "head"),
        ("README", "head"),
    ],
)
def test_the_gate_takes_the_bases_benchmarks_unless_the_pull_request_adds_it(
    tmp_path, at_base, side
):
    commit = "git add --all; git commit --quiet --allow-empty -m"
    made = shell(
        tmp_path,
        f"git init --quiet; mkdir .github; touch {at_base}; {commit} base; git tag base\n"
        f"touch asv.conf.json .github/machmeter-requirements.txt; {commit} head",
    )
    assert made.returncode == 0
    script = GATE["jobs"]["gate"]["steps"][1]["run"]
    assert shell(tmp_path, f"{script}\ngit log -1 --format=%s", BASE="base").stdout == f"{side}\n"


@pytest.mark.parametrize("status", [0, 1, 2])
def test_only_a_pass_of_the_gate_passes_the_check(tmp_path, status):
    job = GATE["jobs"]["gate"]
    assert not any("continue-on-error" in each for each in (job, *job["steps"]))
    script = f"machmeter() {{ return {status}; }}\n{job['steps'][-1]['run']}"
    assert shell(tmp_path, script).returncode == status


@pytest.mark.parametrize(
    ("wheels", "sides"),
    [("", "tip^1 tip"), ("HEAD", "tip^1 ./head/b.whl"), ("BASE HEAD", "./base/a.whl ./head/b.whl")],
)
def test_a_wheel_from_an_earlier_job_takes_its_commits_place(tmp_path, wheels, sides):
    made = "mkdir base head; touch base/a.whl head/b.whl"
    stand_in = 'machmeter() { echo "${@:4}"; }'
    script = f"{made}; {stand_in}\n{GATE['jobs']['gate']['steps'][-1]['run']}"
    given = {f"{side}_WHEEL": "artifact" for side in wheels.split()}
    for name, value in GATE["jobs"]["gate"]["env"].items():
        given[name] = value.replace("${{ github.sha }}", "tip")
    assert shell(tmp_path, script, RUNNER_TEMP=".", **given).stdout == f"{sides}\n"
