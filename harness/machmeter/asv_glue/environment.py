"""The asv plugin, with a virtualenv that also sees the packages of the Python that runs asv.

A subclass has to use asv's private methods. No other module does, and a test holds asv to them.
"""

import functools
import json
import multiprocessing
import os
import shutil
import sys
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from asv import environment, util
from asv.plugins.virtualenv import Virtualenv
from packaging.utils import canonicalize_name

from machmeter.asv_glue import leftovers, patches, publisher  # noqa: F401 (asv finds the publisher as a subclass)
from machmeter.asv_glue.build_errors import BuildFailed, announce, say_once
from machmeter.asv_glue.build_reads import Needs
from machmeter.asv_glue.build_requirements import (
    NOT_ISOLATED,
    RECENT_SETUPTOOLS,
    install_build_requirements,
    install_those_with_urls,
    is_met,
)
from machmeter.asv_glue.builds import Build
from machmeter.asv_glue.installed_files import digest_of
from machmeter.asv_glue.own_benchmarks import with_own_benchmarks
from machmeter.asv_glue.project import commands_in, take_turn
from machmeter.asv_glue.spawner import end_early, start_early
from machmeter.asv_glue.submodules import local_submodules
from machmeter.asv_glue.toolchain import compiler_cache, hashed, name_of, toolchain
from machmeter.core import METHOD_VERSION
from machmeter.core.errors import BadInput
from machmeter.core.places import PLACES_VARIABLE, Places
from machmeter.results.asv_format import METHOD_AXIS
from machmeter.results.build_products import clean_checkout, keep_links_within
from machmeter.results.commits import git, leave_the_checkout_alone
from machmeter.results.store import Store
from machmeter.results.values import foreign_file
from machmeter.results.working_tree import copy_snapshot_to
from machmeter.runner.client import Installed

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
CALLER_PATHS, STAMP = "machmeter-caller.pth", "machmeter-build.json"
# pip isolates a build by running this again, and hiding each folder that it then adds.
ADD_FOLDER = "import site; site.addsitedir({!a}, locals().get('known_paths'))\n"
ALL_TAGS = ("--prune", "--no-recurse-submodules", "origin", "+refs/tags/*:refs/tags/*")


def setup() -> None:
    """asv calls this when it loads the plugin."""
    leave_the_checkout_alone()
    patches.install()
    os.environ.setdefault("PIP_DISABLE_PIP_VERSION_CHECK", "1")  # offline, it waits for a reply


def _is_standard(folder: Path) -> bool:
    return folder == Path(os.__file__).parent or folder.name == "lib-dynload"


def _say_fetched(whose: str, names: Iterable[str]) -> None:
    if listed := ", ".join(sorted(names)):
        say_once(f"the {whose} needs what your Python lacks, so each commit fetches it: {listed}")


class SharedVirtualenv(Virtualenv):
    """Holds the commit under test and the matrix's pins. Both come before the caller's packages."""

    tool_name = "shared-virtualenv"

    def __init__(self, conf: Any, python: str, *arguments: Any) -> None:
        if python != PYTHON_VERSION:
            raise environment.EnvironmentUnavailable(
                f"Python {python} cannot use the packages of {PYTHON_VERSION}, which runs asv"
            )
        try:
            super().__init__(conf, python, *arguments)
        except tomllib.TOMLDecodeError as error:  # asv reads the checkout's
            raise util.UserError(f"pyproject.toml cannot be read: {error}") from None
        self._conf, self._has_installed = conf, False
        self._executable, self._project_name = sys.executable, canonicalize_name(conf.project)
        self.results_dir, self.launch_method = Path(conf.results_dir).resolve(), conf.launch_method
        self._tree = Path(conf.repo if Path(conf.repo).is_dir() else ".").resolve()
        self._benchmarks = Path(os.path.abspath(conf.benchmark_dir))  # noqa: PTH100 (a link's name counts)
        self._site_packages = Path(self._path, "lib", f"python{PYTHON_VERSION}", "site-packages")

    def check_presence(self) -> bool:
        is_noted = (self._site_packages / leftovers.BASELINE).exists()
        return is_noted and not leftovers.replaced(self._site_packages) and super().check_presence()

    def create(self) -> None:
        if not multiprocessing.current_process().daemon:  # asv's own workers, with --parallel
            take_turn(Path(self._env_dir).resolve())
        super().create()
        # Written on every run: the caller may be another virtualenv by now.
        # sys.path[0] is the script's folder, or with `python -m asv` the repository's root.
        folders = [Path(entry).absolute() for entry in sys.path[1:]]
        lines = [ADD_FOLDER.format(str(each)) for each in folders if not _is_standard(each)]
        (self._site_packages / CALLER_PATHS).write_text("".join(lines))
        # An earlier command's would be older than those which the other side of a gate now gets.
        if not self._has_installed and leftovers.dependencies(self._site_packages):
            self._set_installed_commit_hash(None)
            leftovers.remove(self._site_packages, self._added())

    @property
    def requirements(self) -> dict[str, str]:
        """asv stores these with each result, and draws a line of its own for each set of them."""
        return {**self._requirements, **self._versions, METHOD_AXIS: str(METHOD_VERSION)}

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self._refuse_damaged_results(commit_hash)
        if not (self._has_installed or self._is_up_to_date()):
            self._set_installed_commit_hash(None)
        self._has_installed = True
        if leftovers.replaced(self._site_packages):
            end_early()
            self._is_setup = False
            self.create()
        # asv would find an earlier build there by its commit alone.
        shutil.rmtree(Path(self._path, "asv-build-cache"), ignore_errors=True)
        try:
            with patches.in_one_line():
                super().install_project(conf, repo, commit_hash)
        except util.ProcessError as error:
            failure = BuildFailed(error, self._build_root)
            announce(commit_hash, self.name, failure.cause)
            raise failure from None

    def install_package(self, wanted: str, name: str, repo: Any, commit_hash: str) -> None:
        """The environment must be new. With a commit, that is built against the package."""

        def files() -> list[object]:
            found = (e for e in self._site_packages.glob("*.dist-info") if name_of(e) == name)
            listed = (file for each in found for file in PathDistribution(each).files or ())
            paths = (self._site_packages / each for each in listed if each.suffix != ".pyc")
            return [each.exists() and each.stat().st_ctime_ns for each in paths]

        # The caller may have one of that version, such as the working tree. Its needs come second.
        for options in (["--no-deps", "--force-reinstall"], []):
            self._run_pip(["install", *options, wanted], env=os.environ | self.build_env_vars)
        self._install_urls()
        if commit_hash:
            leftovers.note_baseline(self._site_packages)
            before = files()
            self.install_project(self._conf, repo, commit_hash)
            if files() != before:
                raise util.UserError(
                    f"installing the project replaced {wanted}. If it is that package, set "
                    f'"project": "{name}" in asv.conf.json; otherwise it needs another release'
                )

    def run(self, args: list[str], **options: Any) -> Any:
        if args[1:2] == ["discover"]:
            with patches.in_one_line():
                start_early(self.installed())
        return super().run(args, **options)

    def checkout_project(self, repo: Any, commit_hash: str) -> None:
        end_early()
        with patches.in_one_line(), patch.dict(os.environ, local_submodules(self._tree)):
            super().checkout_project(repo, commit_hash)
            with suppress(BadInput):  # asv's clone would keep the tags that it was made with
                git(Path(self._build_root), "fetch", *ALL_TAGS)
            copy_snapshot_to(Path(self._build_root))
            clean_checkout(Path(self._build_root))
            keep_links_within(Path(self._build_root), self._tree)

    def installed(
        self,
        method: str | None = None,
        *,
        prefers_own: bool = False,
        base: str = "",
        head: str = "",
    ) -> Installed:
        show = ["-S", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
        output = self.run(show, env=os.environ | self.env_vars, dots=False)
        # A set, as of a test's parameters, must have the same order at every commit.
        variables = {"PYTHONHASHSEED": "0"} | json.loads(output.splitlines()[-1])
        places = Places(
            tree=str(self._tree),
            benchmarks=str(self._benchmarks.resolve()),
            site_packages=str(self._site_packages.resolve()),
            installed=leftovers.installed_since(self._site_packages),
            other_copies=leftovers.other_copies(self._site_packages, sys.path[1:]),
            of_dependencies=leftovers.of_dependencies(self._site_packages),
            prefers_own=prefers_own,
            base=base,
            head=head,
        )
        if commit := variables.get("ASV_COMMIT"):
            places = with_own_benchmarks(places, Path(self._build_root), commit)
        return Installed(
            python=self.find_executable("python"),
            variables=variables | {PLACES_VARIABLE: json.dumps(places._asdict())},
            benchmarks=str(self._benchmarks),
            versions={**self._requirements, **self._versions},
            spawns=(method or self.launch_method) == "spawn",
            fetched=leftovers.dependencies(self._site_packages),
            files=digest_of(self._site_packages, self._added()),
        )

    def _install_requirements(self) -> None:
        # Only the pins. asv would also download its tools, and the newest asv_runner among them.
        for name, version in self._requirements.items():
            pin = util.ParsedPipDeclaration(f"{name.removeprefix('pip+')} {version}")
            util.construct_pip_call(self._run_pip, pin)(env={**os.environ, **self.build_env_vars})

    def _setup(self) -> None:
        # The one that asv asks for would hide the caller's, and torch 2.11 needs an older one.
        has_own = is_met(RECENT_SETUPTOOLS, sys.path[1:])
        with patch.dict(os.environ, {"VIRTUALENV_NO_SETUPTOOLS": str(has_own)}):
            super()._setup()
        leftovers.note_baseline(self._site_packages)

    def _uninstall_project(self) -> None:
        # asv's own command removes only the distribution that is named as the project is. Its
        # dependencies would then serve a commit that asks for others, or for none.
        self._set_installed_commit_hash(None)
        Path(self._path, STAMP).unlink(missing_ok=True)
        if self._uninstall_command:
            super()._uninstall_project()
        leftovers.remove(self._site_packages, self._added())

    def _build_project(self, repo: Any, commit_hash: str, build_dir: str) -> None:
        if not Path(build_dir).is_dir():  # a commit from before the project existed has n/a rows
            return
        # asv asks git for this name, and the user's branches must not count as read by the build.
        name = repo.get_decorated_hash(commit_hash, 8)
        named = SimpleNamespace(get_decorated_hash=lambda *_: name)
        build = functools.partial(super()._build_project, named, commit_hash, build_dir)

        def with_its_tools() -> None:
            if NOT_ISOLATED.search(f"{self._conf.build_command}{self._conf.install_command}"):
                folders = [str(self._site_packages), *sys.path[1:]]
                install_build_requirements(Path(build_dir), folders, self._python_in)
            fetched = self._added()
            _say_fetched("build", {name_of(Path(x)) for x in fetched if x.endswith("-info")})
            added = compiler_cache(Path(self._path), os.environ | self.build_env_vars)
            with patch.dict(os.environ, added):
                build()
            if any(output.iterdir()):  # otherwise the install does the building
                leftovers.remove(self._site_packages, fetched)

        output = Path(self._global_env_vars["ASV_BUILD_CACHE_DIR"])
        needs = Build(
            conf=self._conf,
            checkout=Path(self._build_root),
            output=output,
            toolchain=self._toolchain,
            run=with_its_tools,
            start_afresh=lambda: self.checkout_project(repo, commit_hash),
        ).provide()
        if needs and not needs.history:  # only a new checkout would show a new tag
            Path(self._path, STAMP).write_text(json.dumps([self._toolchain, needs]))

    def _is_up_to_date(self) -> bool:
        """Whether the build that an earlier command installed would come out the same now."""
        try:
            tools, needs = json.loads(Path(self._path, STAMP).read_bytes())
            checkout = Path(self._build_root)
            return tools == self._toolchain and Needs(*needs).are_met(checkout, self._conf)
        except (OSError, TypeError, ValueError, BadInput):
            return False

    def _install_project(self, repo: Any, commit_hash: str, build_dir: str) -> None:
        if Path(build_dir).is_dir():
            super()._install_project(repo, commit_hash, build_dir)
        given = self._conf.install_command  # asv's default installs the dependencies
        if given is None or any("--no-deps" not in each for each in commands_in(given)):
            self._install_urls()
        _say_fetched("project", leftovers.dependencies(self._site_packages))
        pins = {canonicalize_name(name.removeprefix("pip+")) for name in self._requirements}
        if lost := pins & leftovers.replaced(self._site_packages):
            cause = f"error: the commit needs another {min(lost)} than the matrix names"
            raise util.ProcessError(["pip"], 1, "", cause)

    def _install_urls(self) -> None:
        needs = leftovers.needs_with_urls(self._site_packages)
        install_those_with_urls(needs, str(self._site_packages), self._python_in)

    def _python_in(self, words: list[str], folder: str | None = None, more: Any = None) -> None:
        variables = os.environ | self.build_env_vars | (more or {})
        self.run_executable("python", words, cwd=folder or self._path, env=variables)

    def _added(self) -> set[str]:
        return {*leftovers.installed_since(self._site_packages)} - {CALLER_PATHS}

    @functools.cached_property
    def _toolchain(self) -> str:
        since = leftovers.installed_since(self._site_packages)
        packages = [each for each in self._site_packages.iterdir() if each.name not in since]
        packages += [each for folder in sys.path[1:] for each in Path(folder).glob("*-info")]
        variables, others = os.environ | self.build_env_vars, (self._project_name, "machmeter")
        # torch builds an extension for the GPU that it finds.
        settings = self._conf.repo_subdir, self._versions.get("gpu")
        return hashed(settings, toolchain(variables, packages, but=others))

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
        # The project may be one of those libraries, and its releases belong on one line.
        return {name: each for name, each in versions.items() if name != self._project_name}

    def _refuse_damaged_results(self, commit_hash: str) -> None:
        store = Store(self.results_dir)
        with patches.in_one_line():
            for name in store.asv_names(commit_hash):
                foreign_file(store, name)
