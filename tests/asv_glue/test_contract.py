"""What the plugin relies on in asv, beyond what asv documents."""

import inspect
import re
from pathlib import Path

from asv.commands.find import Find
from asv.commands.run import Run
from asv.environment import Environment
from asv.plugins.virtualenv import Virtualenv
from asv.runner import Spawner, run_benchmarks

import machmeter
from machmeter.asv_glue.environment import SharedVirtualenv

OVERRIDDEN = {
    "_setup",
    "_install_requirements",
    "_build_project",
    "_install_project",
    "_uninstall_project",
}
USED = {
    "_build_root", "_env_dir", "_executable", "_global_env_vars", "_is_setup", "_path",
    "_requirements", "_run_pip", "_set_installed_commit_hash", "_uninstall_command",
}  # fmt: skip
ASVS = inspect.getsource(Environment) + inspect.getsource(Virtualenv)


def test_the_subclass_uses_only_these_private_names_and_asv_has_them():
    names = set(re.findall(r"(?:self\.|def )(_[a-z]\w+)", inspect.getsource(SharedVirtualenv)))
    assert {name for name in names if re.search(rf"self\.{name}\b", ASVS)} == OVERRIDDEN | USED
    for name in OVERRIDDEN:
        ours, theirs = (getattr(each, name) for each in (SharedVirtualenv, Virtualenv))
        assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]


def test_no_module_imports_a_private_name_of_asvs():
    for path in Path(machmeter.__file__).parent.rglob("*.py"):
        assert not re.search(r"^\s*from asv\S*(\._| import.*\b_)", path.read_text(), re.M), path


def test_asv_asks_a_spawner_for_each_row():
    assert "spawner = get_spawner(" in inspect.getsource(run_benchmarks)
    assert {"name", "result_file_name"} < {*inspect.signature(Spawner.run).parameters}


def test_the_commands_take_the_options_that_are_read_or_passed():
    assert {"dry_run", "quick", "_machine_file"} < {*inspect.signature(Run.run).parameters}
    assert "skip_save" in inspect.signature(Find.run).parameters
    options = {"results", "extra_params", "append_samples", "launch_method"}
    assert options < {*inspect.signature(run_benchmarks).parameters}
