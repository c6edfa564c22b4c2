"""`machmeter init` writes the files with which another project tracks its own kernels."""

import importlib.metadata
import importlib.resources
import importlib.util
import json
import keyword
import os
import re
import string
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from machmeter.asv_glue.project import BUILD_SECONDS, ENVIRONMENT, PLUGIN, has_config, load_config
from machmeter.cli.signature import call_of, signature_of, uses_triton
from machmeter.core.errors import BadInput, check_choice
from machmeter.core.text import printable
from machmeter.gate.packages import NOT_A_LIBRARY
from machmeter.results.commits import git

TEMPLATES = importlib.resources.files("machmeter") / "templates"
REQUIREMENTS = ".github/machmeter-requirements.txt"
# setuptools would take a visible folder of any other name for one of the project's packages.
USUAL_FOLDER, OTHER_FOLDER = "benchmarks", ".machmeter/benchmarks"
MATMUL_WORDS = ("mm", "mul", "dot", "product")
CPU_SUITE = """

class Cpu(Gpu):  # delete this if the kernel needs a GPU
    device = "cpu"
    cases = reference.cases(rows=64, width=512, dtype="float32")
"""
ARRAYS = ("torch", "cupy", "numpy")
Templates = tuple[dict[str, str], dict[str, str], str]  # texts by file, their values, and advice


def init(
    function: Annotated[
        str, typer.Option(help="Your kernel. Default: PACKAGE.matmul(a, b, out).")
    ] = "",
    reference: Annotated[
        str, typer.Option(help="For any other function: the same in plain torch, as module.name.")
    ] = "",
    arrays: Annotated[str, typer.Option(help="What it takes: torch, cupy or numpy.")] = "torch",
    subdir: Annotated[
        str, typer.Option(help="The package's folder, if it is not the top one.")
    ] = "",
    tests: Annotated[
        list[Path] | None,
        typer.Option(help="Track the checks in these tests, in place of a function. Repeatable."),
    ] = None,
    expression: Annotated[str, typer.Option("-k", help="With --tests: as pytest's -k.")] = "",
    marker: Annotated[str, typer.Option("-m", help="With --tests: as pytest's -m.")] = "",
) -> None:
    """Set up this repository to track its own kernels. Overwrites nothing."""
    selection = [x for pair in (("-k", expression), ("-m", marker)) if pair[1] for x in pair]
    if tests and (function or reference):
        raise BadInput("give either --tests or --function; init can be run again for the other")
    if selection and not tests:
        raise BadInput(f"{selection[0]} selects among tests, so it needs --tests")
    files, advice = files_for(subdir, function, arrays.lower(), reference, tests or (), selection)
    for path, text in files.items():
        print("wrote" if write_new(Path(path), text) else "kept ", path)
    if "file://" in files[REQUIREMENTS]:
        print(f"\n{REQUIREMENTS} names a local path; for CI, give it a URL.")
    elif files[REQUIREMENTS].startswith("./"):
        print(f"\nFor CI, commit machmeter's wheel where {REQUIREMENTS} names it, or give a URL.")
    print(f"\n{advice}, then: machmeter run")


def files_for(
    subdir: str,
    function: str,
    arrays: str,
    reference: str,
    tests: Sequence[Path] = (),
    selection: Sequence[str] = (),
) -> tuple[dict[str, str], str]:
    """Each path's text, and advice. The current folder is the top of the project's repository."""
    check_choice("array library", arrays, ARRAYS)
    if git(Path(), "rev-parse", "--show-prefix").strip():
        raise BadInput("run this at the top of the repository; --subdir names the package's folder")
    if not (source := Path(subdir).resolve()).is_relative_to(Path.cwd()):
        raise BadInput(f"--subdir must be a folder of this repository, and not {subdir}")
    subdir = "/".join(source.relative_to(Path.cwd()).parts)
    if not any((source / name).exists() for name in ("pyproject.toml", "setup.py")):
        raise BadInput(f"{source} has no pyproject.toml or setup.py for pip to build")
    project = _read_pyproject(source).get("project", {}).get("name") or source.name
    folder = _suites_folder()
    suite, values, advice = (
        _for_tests(tests, selection)
        if tests
        else _for_a_function(source, project, function, arrays, reference, folder)
    )
    config = "asv.conf.jsonc" if Path("asv.conf.jsonc").exists() else "asv.conf.json"
    files = {
        config: json.dumps(_config(project, subdir, folder), indent=4) + "\n",
        ".asv/.gitignore": "*\n!/.gitignore\n",
        f"{folder}/.gitignore": "__pycache__/\n",
        **{
            f"{folder}/{file}": string.Template(text).substitute(values).rstrip() + "\n"
            for file, text in suite.items()
        },
        **{f".github/workflows/{file}": text for file, text in _texts("workflows")},
        ".github/actionlint.yaml": "self-hosted-runner:\n  labels: [gpu]\n",
        REQUIREMENTS: "".join(
            f"{line}\n" for line in [own_requirement(), *["pytest"] * bool(tests)]
        ),
    }
    return files, advice


def _for_tests(tests: Sequence[Path], selection: Sequence[str]) -> Templates:
    paths = []
    for path in tests:
        if not (path.exists() and path.resolve().is_relative_to(Path.cwd())):
            raise BadInput(f"--tests must be a file or a folder of this repository, and not {path}")
        paths.append(str(path.resolve().relative_to(Path.cwd())))
    if not importlib.util.find_spec("pytest"):
        raise BadInput("--tests needs pytest, which is not installed beside machmeter")
    from machmeter.core.files_of_tests import FilesOfTests
    from machmeter.pytest_plugin.listing import list_tests
    from machmeter.pytest_plugin.sessions import Tests

    found = list_tests(Tests(FilesOfTests([Path.cwd()], paths), selection), paths).tests
    broken = [each for each in found if "::" not in each]
    advice = f"pytest cannot collect {printable(', '.join(broken))} here.\n" * bool(broken)
    count = len(found) - len(broken)
    advice += "Warning: no selected test is known to call machmeter.check.\n" * (not count)
    advice += f"Tests with a check: {count}. Look at the new files"
    texts = {"paths": paths, "options": list(selection)}
    values = {name: json.dumps(each, ensure_ascii=False) for name, each in texts.items()}
    ceilings = {"ceilings.py": dict(_texts("benchmarks"))["ceilings.py"]}
    return dict(_texts("tests")) | ceilings, values, advice


def _for_a_function(
    source: Path, project: str, function: str, arrays: str, reference: str, folder: str
) -> Templates:
    module, _, name = (
        (function or f"{_guess_package(source, project)}.matmul").replace(":", ".").rpartition(".")
    )
    if not all(
        part.isidentifier() and not keyword.iskeyword(part) for part in [*module.split("."), name]
    ):
        raise BadInput(f"--function must be like mylib.matmul, and not {function or module!r}")

    call, advice = call_of(source, module, name, arrays)
    advice = f"{advice}\nCheck that {folder}/adapter.py calls your kernel".strip()
    values = {"module": module, "function": name, "arrays": arrays, "call": call}
    suite = dict(_texts("benchmarks"))
    if reference:
        values |= _operation_values(source, module, name, reference, folder)
        del suite["adapter.py"], suite["matmul.py"]
        suite[f"{name}.py"] = dict(_texts("operation"))["operation.py"]
        advice = f"Check the inputs and the sizes in {folder}/{name}.py"
    elif not any(word in name.lower() for word in MATMUL_WORDS):
        advice = f"{name} is taken to be a matmul. If it is not, give --reference.\n{advice}"
    return suite, values, advice


def _suites_folder() -> str:
    """asv and `bench` import every module in it, so it must hold no script of the user's."""
    if not has_config():
        return OTHER_FOLDER if os.path.lexists(USUAL_FOLDER) else USUAL_FOLDER
    if PLUGIN not in (conf := load_config()).plugins:
        raise BadInput(
            "this repository has an asv suite of its own. To add machmeter's benchmarks to it, "
            f'put "{PLUGIN}" in the plugins of asv.conf.json, and set its environment_type to '
            f'"{ENVIRONMENT}"'
        )
    return str(conf.benchmark_dir)


def _operation_values(
    source: Path, module: str, name: str, reference: str, folder: str
) -> dict[str, str]:
    from machmeter.cli.init_operation import template_values
    from machmeter.runner.worker import isolated

    signature = signature_of(source, module, name)
    values = isolated(
        lambda: template_values(source, module, name, signature, reference, folder), 300
    )
    return values | {"cpu": "" if uses_triton(source, module) else CPU_SUITE}


def write_new(path: Path, text: str) -> bool:
    """Returns False if something is there already."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot make the folder {path.parent}: {error.strerror}") from None
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def own_requirement() -> str:
    """Names this very machmeter, so that CI measures with the same instrument."""
    installed = importlib.metadata.distribution("machmeter")
    if not (text := installed.read_text("direct_url.json")):
        # A bare name would make pip ask PyPI, where machmeter is someone else's to take.
        return f"./.github/wheels/machmeter-{installed.version}-py3-none-any.whl[cu13]"
    origin = json.loads(text)
    if vcs := origin.get("vcs_info"):
        return f"machmeter[cu13] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"machmeter[cu13] @ {origin['url']}"


def _config(project: str, subdir: str, folder: str) -> dict[str, object]:
    pip, options = "python -m pip", "--no-deps --no-build-isolation"
    return {
        "version": 1,
        "project": project,
        "repo": ".",
        "repo_subdir": subdir,
        "branches": ["HEAD"],
        "plugins": [PLUGIN],
        "environment_type": ENVIRONMENT,
        "matrix": {},
        "launch_method": "forkserver",
        "build_command": [f"{pip} wheel {options} -w {{build_cache_dir}} {{build_dir}}"],
        "install_command": [
            f"in-dir={{env_dir}} {pip} install --no-deps --ignore-installed {{wheel_file}}",
            f"in-dir={{env_dir}} {pip} install {{wheel_file}}",  # its needs, if any are lacking
        ],
        "install_timeout": BUILD_SECONDS,
        "benchmark_dir": folder,
        "env_dir": ".asv/env",
        "results_dir": ".asv/results",
        "html_dir": ".asv/html",
    }


def _texts(folder: str) -> Iterator[tuple[str, str]]:
    for entry in sorted((TEMPLATES / folder).iterdir(), key=lambda entry: entry.name):
        yield entry.name.removesuffix(".in"), entry.read_text(encoding="utf-8")


def _read_pyproject(source: Path) -> dict[str, Any]:
    path = source / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None


def _guess_package(source: Path, project: str) -> str:
    named = re.sub(r"\W", "_", project.lower())
    packages = {
        path.parent.name
        for pattern in ("*", "src/*")
        for path in source.glob(f"{pattern}/__init__.py")
    }
    packages -= NOT_A_LIBRARY
    return packages.pop() if len(packages) == 1 else named
