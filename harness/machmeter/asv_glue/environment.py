"""The asv plugin, with a virtualenv that also sees the packages of the Python that runs asv."""

import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

from asv import environment, util
from asv.plugins.virtualenv import Virtualenv

from machmeter.asv_glue import publisher  # noqa: F401 (asv finds the publisher as a subclass)
from machmeter.core import METHOD_VERSION
from machmeter.core.errors import BadInput
from machmeter.results.files import replacing
from machmeter.results.store import FOLDER_VARIABLE, METHOD_AXIS, VERSIONS_VARIABLE, Store

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


_write_json_in_place = util.write_json


def setup() -> None:
    """asv calls this when it loads the plugin."""
    util.write_json = _write_json_atomically


def _write_json_atomically(path: str, *arguments: Any, **options: Any) -> None:
    # asv overwrites a commit's results in place, so Ctrl-C at that moment would lose them all.
    with replacing(Path(path).resolve()) as partial:
        _write_json_in_place(str(partial), *arguments, **options)


class SharedVirtualenv(Virtualenv):
    """Holds the commit under test and the matrix's pins. Both come before the caller's packages."""

    tool_name = "shared-virtualenv"

    def __init__(self, conf: Any, python: str, *arguments: Any) -> None:
        if python != PYTHON_VERSION:
            raise environment.EnvironmentUnavailable(
                f"Python {python} cannot use the packages of {PYTHON_VERSION}, which runs asv"
            )
        super().__init__(conf, python, *arguments)
        self._executable = sys.executable
        self._results_dir = Path(conf.results_dir).resolve()

    def create(self) -> None:
        super().create()
        # Written on every run: the caller may be another virtualenv by now.
        # sys.path[0] is the script's folder, or with `python -m asv` the repository's root.
        folders = [str(Path(entry).absolute()) for entry in sys.path[1:]]
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
        site_packages = Path(self._path, "lib", f"python{PYTHON_VERSION}", "site-packages")
        (site_packages / "machmeter-caller.pth").write_text("".join(lines))

    @property
    def requirements(self) -> dict[str, str]:
        """asv stores these with each result, and draws a line of its own for each set of them."""
        return {**self._requirements, **self._versions, METHOD_AXIS: str(METHOD_VERSION)}

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self._refuse_damaged_results(commit_hash)
        super().install_project(conf, repo, commit_hash)

    def run(self, args: list[str], **options: Any) -> Any:
        if args[1:2] in (["run"], ["run_server"]):
            options["env"] = {
                **options["env"],
                FOLDER_VARIABLE: str(self._results_dir),
                VERSIONS_VARIABLE: json.dumps({**self._requirements, **self._versions}),
            }
        return super().run(args, **options)

    def _install_requirements(self) -> None:
        # Only the pins. asv would also download its tools, and the newest asv_runner among them.
        for name, version in self._requirements.items():
            pin = util.ParsedPipDeclaration(f"{name.removeprefix('pip+')} {version}")
            util.construct_pip_call(self._run_pip, pin)(env={**os.environ, **self.build_env_vars})

    def _build_project(self, repo: Any, commit_hash: str, build_dir: str) -> None:
        if Path(build_dir).is_dir():  # a commit from before the project existed has n/a rows
            super()._build_project(repo, commit_hash, build_dir)

    def _install_project(self, repo: Any, commit_hash: str, build_dir: str) -> None:
        if Path(build_dir).is_dir():
            super()._install_project(repo, commit_hash, build_dir)

    @functools.cached_property
    def _versions(self) -> dict[str, str]:
        output, errors, status = self.run(
            ["-P", "-m", "machmeter.runner.versions"],
            env={**os.environ, **self.env_vars},
            dots=False,
            return_stderr=True,
            valid_return_codes=None,
        )
        if status != 0:
            raise util.UserError(errors.strip())
        versions: dict[str, str] = json.loads(output.splitlines()[-1])
        return versions

    def _refuse_damaged_results(self, commit_hash: str) -> None:
        store = Store(self._results_dir)
        try:
            for name in store.result_names(commit_hash):
                store.read_result(name)
        except BadInput as damage:
            raise util.UserError(str(damage)) from None
