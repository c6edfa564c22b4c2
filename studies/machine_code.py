"""What our kernels compile into for a named GPU. It needs no GPU and runs nothing."""

import argparse
import json
import math
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import DEFAULT, patch

import torch
import triton
from tabulate import tabulate
from triton.backends.compiler import GPUTarget

from machmeter import Case
from machmeter.cli.bench.families import family_named
from machmeter.core import FLOAT8S
from machmeter.core.errors import BadInput
from machmeter.operations import BUILT_IN
from machmeter.operations.equations import axes_of
from machmeter_kernels import _cuda, _gpu, _tma_matmul
from machmeter_kernels.batched_matmul import batched_matmul
from machmeter_kernels.contraction import contract
from machmeter_kernels.copy2d import copy2d
from machmeter_kernels.matmul import matmul
from machmeter_kernels.scaled_matmul import scaled_matmul
from machmeter_kernels.transpose import transpose
from studies.wgmma_races import racing_writes

GPUS = {
    "h100": (90, _gpu.H100),
    "a100": (80, _gpu.Limits(108, 163 * 1024)),
    "l4": (89, _gpu.Limits(58, 99 * 1024)),
}
Row = dict[str, Any]


def launches_of(call: Callable[[], object], gpu: str) -> list[Row]:
    """Each kernel that `call` would launch on tensors of the meta device."""
    capability, limits = GPUS[gpu]
    launches = []
    launch = triton.JITFunction.run

    def compile_only(kernel: Any, *args: object, warmup: bool, **options: Any) -> None:
        compiled = launch(kernel, *args, warmup=True, **options)
        blocks = math.prod(options["grid"])
        described = _describe(compiled.asm["cubin"], compiled.metadata.shared)
        launches.append({"kernel": compiled.name, "blocks": blocks, **described})

    def compile_cuda(source: str, name: str, sizes: tuple[int, int, int], *_: object) -> None:
        described = _describe(_cuda.compiled(source), sizes[2])
        launches.append({"kernel": name, "blocks": sizes[0], **described})

    def note_cublas(*operands: torch.Tensor, out: torch.Tensor) -> None:
        launches.append({"kernel": "cuBLAS"})

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: gpu,  # the key of Triton's own caches
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    with (
        patch.object(triton.JITFunction, "run", compile_only),
        patch.multiple(_cuda, Launcher=compile_cuda, TensorMap=DEFAULT),
        patch.object(_tma_matmul, "launch_with_addresses"),
        patch.object(torch, "bmm", note_cublas),
        patch.object(_gpu, "WITHOUT_A_GPU", limits),
    ):
        call()
    return launches


def _describe(code: bytes, shared_bytes: int) -> Row:
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(code)
        cubin.flush()
        dump = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", cubin.name]
        text = subprocess.check_output(dump, text=True)
    usage = dict(re.findall(r"(REG|STACK):(\d+)", text))
    # Hopper's wgmmas should overlap. Otherwise each is followed by a wait for them all.
    _, *after_wgmmas = re.split(r"[HQ]GMMA", text)
    return {
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]),
        "shared": shared_bytes,
        "load": _widths("LDG|LDGSTS", text) or "TMA",
        "store": _widths("STG", text) or "TMA",
        "multiplier": " ".join(sorted(set(re.findall(r"\b([HQ]GMMA|[HD]MMA|[FD]FMA)\b", text)))),
        "serialised": len(after_wgmmas) > 1 and all("gsb0, 0x0" in each for each in after_wgmmas),
        "races": len(racing_writes(text)),
    }


def _widths(instructions: str, text: str) -> list[int]:
    """In bytes. A width is given in bits, and 32 goes unsaid."""
    suffixes = re.findall(rf"\b(?:{instructions})(\.\S+) ", text)
    widths = (re.search(r"\.[US]?(8|16|64|128)\b", suffix) for suffix in suffixes)
    return sorted({int(width[1]) // 8 if width else 4 for width in widths})


def call_for(case: Case, device: str = "meta") -> Callable[[], None]:
    tensors = []
    for layout, dtype in BUILT_IN[case.operation].operands(case):
        view = torch.empty_strided(layout.shape, layout.strides, dtype=torch.uint8, device="meta")
        memory = torch.randn(view.untyped_storage().nbytes(), device=device).to(dtype)
        tensors.append(memory.as_strided(layout.shape, layout.strides))
    tf32 = case.precision == "tf32"
    if case.operation == "copy2d":
        return lambda: copy2d(*tensors)
    if case.operation == "transpose":
        return lambda: transpose(tensors[0], axes_of(case), tensors[1])
    a, b, *scales, out = tensors
    if case.precision in FLOAT8S:
        return lambda: scaled_matmul(a, b, out, *scales)
    if case.operation == "matmul":
        return lambda: (batched_matmul if a.ndim > 2 else matmul)(a, b, out, tf32=tf32)
    return lambda: contract(case.equation, a, b, out, tf32=tf32)


def cases_asked(asked: argparse.Namespace) -> list[Case]:
    cases = []
    for name in asked.families:
        family = family_named(name)
        if "machmeter" not in family.default_names():
            raise BadInput(f"{name} has no kernel of ours")
        cases += family.choose_cases(
            asked.shape, asked.cases, dtype=asked.dtype, layout=asked.layout, having=""
        )
    if chosen := [case for case in cases if re.search(asked.only, case.label)]:
        return chosen
    raise BadInput(f"no case's label matches {asked.only!r}; the first is {cases[0].label}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="+", help="classes such as workloads.Tccg, or operations")
    parser.add_argument("--only", default="", help="a regular expression for the cases' labels")
    parser.add_argument("--shape", nargs="+", default=[], help="extents, as `bench` takes them")
    parser.add_argument("--cases", type=Path, help="a file of cases, as `bench` takes it")
    parser.add_argument("--dtype", default="")
    parser.add_argument("--layout", default="")
    parser.add_argument("--gpu", "--card", choices=GPUS, default="h100")
    parser.add_argument("--json", action="store_true")
    asked = parser.parse_args()
    try:
        cases = cases_asked(asked)
    except BadInput as error:
        parser.error(str(error))
    rows = [
        {"case": case.label, **launch}
        for case in cases
        for launch in launches_of(call_for(case), asked.gpu)
    ]
    print(json.dumps(rows) if asked.json else tabulate(rows, headers="keys"))


if __name__ == "__main__":
    main()
