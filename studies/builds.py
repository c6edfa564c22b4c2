"""`make builds`: how often a library with a CUDA extension is built and compiled, as Markdown.

It needs nvcc, and uses ccache if that is installed. The kernel is measured, or with no GPU the
extension's host function.
"""

import argparse
import os
import tempfile
from pathlib import Path

from machmeter.gpu.nvml import gpu_is_present
from machmeter.results.commits import git
from studies.markdown import markdown
from studies.scratch_projects import commit_all, machmeter

SETUP = """
import os, subprocess, setuptools
from setuptools.command.build_py import build_py

class Build(build_py):
    def run(self):
        super().run()
        with open(os.environ["MACHMETER_STUDY_BUILDS"], "a") as file:
            file.write("x")
        nvcc = os.environ.get("PYTORCH_NVCC", "nvcc")  # as torch's extensions do
        subprocess.check_call(
            "c++ -O2 -fPIC -c csrc/host.cpp && "
            f"{nvcc} -arch=sm_90 -Xcompiler -fPIC -c csrc/kernel.cu && "
            f"nvcc --no-device-link -shared kernel.o host.o -o {self.build_lib}/twice/libtwice.so",
            shell=True,
        )

about = open("README.md").read()
setuptools.setup(
    name="twice", packages=["twice"], long_description=about, cmdclass={"build_py": Build}
)
"""
KERNEL = """#include "twice.h"
__global__ void kernel(const float* x, float* y, long n) {
    long i = blockIdx.x * long(BLOCK) + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
extern "C" void on_gpu(const float* x, float* y, long n, cudaStream_t stream) {
    if (n) kernel<<<(n + BLOCK - 1) / BLOCK, BLOCK, 0, stream>>>(x, y, n);
}
"""
HOST = """#include "twice.h"
extern "C" void on_host(const float* x, float* y, long n, void*) {
    for (int pass = 0; pass < PASSES; pass++)
        for (long i = 0; i < n; i++) y[i] = 2 * x[i];
}
"""
PYTHON = """import ctypes, pathlib, torch
library = ctypes.CDLL(pathlib.Path(__file__).with_name("libtwice.so"))

def twice(values):
    x = values.contiguous()
    y, stream = torch.empty_like(x), x.is_cuda and torch.cuda.current_stream().cuda_stream
    words = map(ctypes.c_void_p, (x.data_ptr(), y.data_ptr(), x.numel(), int(stream)))
    (library.on_gpu if x.is_cuda else library.on_host)(*words)
    return y
"""
BENCHMARKS = """import torch, machmeter

@machmeter.operation(inputs=lambda n: (torch.randn(n),))
def twice(x):
    return 2 * x

@machmeter.implementation(twice, name="ours")
def ours(case, x):
    kernel = machmeter.load("twice", "twice")
    return lambda: kernel(values=x)

class Gpu(machmeter.Suite):
    implementations, cases = ("ours",), twice.cases(n=2**24)

class Cpu(Gpu):
    device, cases = "cpu", twice.cases(n=2**14)
"""
FILES = {
    "setup.py": SETUP,
    "csrc/twice.h": "constexpr int BLOCK = 256, PASSES = 1;\n",
    "csrc/kernel.cu": KERNEL,
    "csrc/host.cpp": HOST,
    "twice/__init__.py": PYTHON,
    "README.md": "Doubles.\n",
}
# Each commit replaces a text in some files. An empty text adds to the end.
COMMITS = {
    "Edit the README": [("README.md", "", "Quickly.\n")],
    "Edit the Python": [("twice/__init__.py", "", "VERSION = 2\n")],
    "Add a test": [("tests/test_twice.py", "", "import twice\n")],
    "Edit the kernel": [("csrc/kernel.cu", "2 * x[i]", "x[i] + x[i]")],
    "Add a guide": [("docs/guide.rst", "", "Call it.\n")],
    "Slow both down in the header": [("csrc/twice.h", "256, PASSES = 1", "32, PASSES = 3")],
    "Rename a keyword": [
        (name, "values", "tensor") for name in ("twice/__init__.py", "benchmarks/doubling.py")
    ],
    "Break the build": [("csrc/kernel.cu", "if (i < n)", "if (i < size)")],
    "Mend the build": [("csrc/kernel.cu", "if (i < size)", "if (i < n)")],
}
COMMANDS = {
    "run over the ten commits": "run ALL",
    "gate across the slowdown": "gate HEAD~4 HEAD~3",
    "gate across the renamed keyword": "gate HEAD~3 HEAD~2",
    "bisect the ten commits": "bisect HEAD~9 HEAD",
    "gate on an edit of the README": "gate",
    "gate on an edit of the Python": "gate",
}
EDITS = {"README": "README.md", "Python": "twice/__init__.py"}


def edit(path: Path, old: str, new: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = path.read_text() if path.exists() else ""
    path.write_text(text.replace(old, new) if old else text + new)


def make_library(root: Path) -> None:
    for name, text in FILES.items():
        edit(root / name, "", text)
    git(root, "init")
    machmeter(root, "init")
    for name in ("adapter", "matmul", "ceilings"):
        (root / "benchmarks" / f"{name}.py").unlink()
    edit(root / "benchmarks/doubling.py", "", BENCHMARKS)
    commit_all(root, "Start")
    for subject, edits in COMMITS.items():
        for name, old, new in edits:
            edit(root / name, old, new)
        commit_all(root, subject)


def main(folder: Path, commands: int) -> None:
    (counter := folder / "builds").touch()
    os.environ |= {"MACHMETER_STUDY_BUILDS": str(counter), "XDG_CACHE_HOME": str(folder / "cache")}

    (compiled := folder / "compilations").touch()
    os.environ["CCACHE_STATSLOG"] = str(compiled)

    def counts() -> tuple[int, int]:
        """A build compiles two files, but for those that ccache has."""
        builds = counter.stat().st_size
        return builds, 2 * builds - compiled.read_text().count("preprocessed_cache_hit")

    make_library(root := folder / "twice")
    rows, timed = [], "doubling.Gpu" if gpu_is_present() else "doubling.Cpu"
    for title, words in list(COMMANDS.items())[:commands]:
        if edited := EDITS.get(title.split()[-1]):
            edit(root / edited, "", "# A comment\n")
        before = counts()
        # A busy host would take many rounds to settle a close call, which is not the subject here.
        lenient = "" if words.startswith("run") else "--host-threshold 40%"
        ran = machmeter(root, *f"{words} -b {timed} {lenient}".split(), with_errors=True)
        figures = [new - old for old, new in zip(before, counts(), strict=True)]
        figures += [ran.output.count("\n"), round(ran.seconds), ran.status]
        rows.append([title, *map(str, figures)])
    print(markdown(rows, [timed, "builds", "compilations", "lines printed", "s", "exit status"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a new folder in which to keep the library")
    parser.add_argument("--first", type=int, default=len(COMMANDS), help="how many commands to run")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (chosen := Path(asked.folder or scratch).resolve()).mkdir(exist_ok=True)
        main(chosen, asked.first)
