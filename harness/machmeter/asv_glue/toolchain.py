"""What a build depends on beside its source, and how its compilers come to use a cache."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from asv import util
from packaging.utils import canonicalize_name

from machmeter.asv_glue.installed_files import METADATA

# A build may read any variable, as DEBUG or CFLAGS, but for those of the shell and the job.
INCIDENTAL = re.compile(
    r"_.*|(OLD)?PWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOWID|STY|TMPDIR|ARGS|MFLAGS|CUDA_VISIBLE_DEVICES"
    r"|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL"
    r"|(TERM|TMUX|MAKE|GIT|SSH_|XDG_SESSION|VSCODE_|RUNNER_|ACTIONS_|SLURM_|SUBMITIT_|PYTEST_).*"
    r"|(MACHMETER|ASV|TORCHINDUCTOR|KMP)_.*"
)
TRIPLET = f"{os.uname().machine}-linux-gnu"
HOST_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", f"{TRIPLET}-gcc", f"{TRIPLET}-g++")
TOOLS = (*HOST_COMPILERS, "ld", "nvcc", "cmake", "rustc")
NAMING_TOOLS = ("CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "NVCC_CCBIN", "PYTORCH_NVCC")
# A script's first line names its environment, and bytecode comes and goes.
NOT_CONTENT = re.compile(rb"^(\.\./.*|.*\.pyc,.*)\n", re.MULTILINE)


def hashed(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def toolchain(variables: Mapping[str, str], packages: Iterable[Path], but: Collection[str]) -> str:
    """`packages` are the entries of the folders that the build imports from.

    It is only a digest, as variables may hold secrets.
    """
    named = (word for name in NAMING_TOOLS for word in variables.get(name, "").split())
    found = (shutil.which(name, path=variables.get("PATH")) for name in (*TOOLS, *named))
    tools = (Path(each).resolve() for each in (*found, _nvcc(variables)) if each)
    return hashed(
        (sys.version, sys.prefix, util.get_cpu_info()),  # for -march=native
        sorted(each for each in variables.items() if not INCIDENTAL.fullmatch(each[0])),
        [(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in tools],
        sorted(
            (each.name, _files_of(each))
            for each in packages
            if each.suffix in METADATA and name_of(each) not in but
        ),
    )


def name_of(metadata: Path) -> str:
    return canonicalize_name(metadata.stem.partition("-")[0])


def compiler_cache(environment: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """The variables to add, if ccache or sccache is installed. The user's own come first."""
    if not (cache := shutil.which("ccache") or shutil.which("sccache")):
        return {}
    added = {f"CMAKE_{language}_COMPILER_LAUNCHER": cache for language in ("C", "CXX", "CUDA")}
    added |= {"PYTORCH_NVCC": f"{cache} {nvcc}"} if (nvcc := _nvcc(variables)) else {}
    # The gate's two sides build in different folders.
    added |= {"CCACHE_BASEDIR": str(environment), "CCACHE_NOHASHDIR": "1"}
    # Without the preprocessor, neither would notice a header that has appeared since.
    added |= {"CCACHE_NODIRECT": "1", "SCCACHE_DIRECT": "false"}
    added = {name: value for name, value in added.items() if name not in variables}
    if Path(cache).name == "sccache":
        return added
    # For setuptools and make. nvcc gets no such link, since builds find the toolkit by its place.
    shutil.rmtree(links := environment / "compilers", ignore_errors=True)
    links.mkdir()
    for name in filter(shutil.which, HOST_COMPILERS):
        (links / name).symlink_to(cache)
    return added | {"PATH": f"{links}{os.pathsep}{variables['PATH']}"}


def _nvcc(variables: Mapping[str, str]) -> str | None:
    """The one that torch would choose."""
    if home := variables.get("CUDA_HOME") or variables.get("CUDA_PATH"):
        return shutil.which(f"{home}/bin/nvcc")
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def _files_of(metadata: Path) -> str:
    """A torch that was built again may have the same version."""
    if not (record := metadata / "RECORD").exists():
        return ""
    return hashlib.sha256(NOT_CONTENT.sub(b"", record.read_bytes())).hexdigest()
