"""Uses every name, import path and argument that the docs and templates of 3cf44fd show."""

import contextlib
import importlib
import itertools

import torch

import machmeter


@machmeter.implementation("matmul", name="mine", arrays="torch")
def mine(case, a, b, out):
    # The docs reach these modules as attributes, after `import machmeter` alone.
    if case.precision == "tf32":
        raise machmeter.errors.Unavailable("why")
    assert (case.extents, case.dtype, case.layout) == (dict(m=4, k=8, n=2), "float32", "NT")
    assert case.label == "4x8x2-float32-NT"
    multiply = machmeter.subject.load("torch", "mm")
    return machmeter.core.Stage(lambda: multiply(a, b, out=out), details={"tile": 128})


@machmeter.implementation("addmm", name="mine", synchronises=True, build_seconds=600)
@contextlib.contextmanager
def addmm(case, a, b, c, out):
    yield lambda: torch.addmm(c, a, b, out=out)


@machmeter.implementation("contraction", name="mine")
def contraction(case, a, b, out):
    return lambda: out.copy_(torch.einsum(case.equation, a, b))


@machmeter.implementation("copy2d", name="mine", arrays="numpy", keeps_nans=False)
def copy2d(case, src, out):
    return lambda: out.__setitem__(..., src)


@machmeter.implementation("transpose", name="mine")
def transpose(case, src, out):
    return lambda: out.copy_(torch.einsum(case.equation, src))


def use_measure():
    m = machmeter.measure(lambda: sum(range(99)), cache="hot", device="cpu")
    assert (len(m.samples), m.method, m.flags, m.card) == (12, "host", (), None)
    assert min(m.median, m.number) > 0 <= m.spread


def use_significance():
    from machmeter.significance import judge, process_medians

    base, head = (process_medians([seconds] * 24) for seconds in (1.0, 1.1))
    verdict = judge(base=base, head=head, threshold=0.01, method="graph")
    assert (verdict.outcome, round(verdict.change, 6), len(verdict.interval)) == ("slower", 0.1, 2)


def use_suites():
    from machmeter_benchmarks import matmul, workloads
    from machmeter_benchmarks.ceilings import Arithmetic, Memory

    from machmeter import subject
    from machmeter.asv_glue.suite import Suite
    from machmeter.libraries import preload
    from machmeter.operations import (
        addmm_case,
        contraction_case,
        copy2d_case,
        matmul_case,
        transpose_case,
    )

    preload()
    assert subject.load(module_name="math", function_name="sqrt")(4) == 2
    for base in (matmul.GpuHot, matmul.Cpu, workloads.Tccg, Arithmetic, Memory):
        assert issubclass(base, Suite)

    for case in (
        matmul_case(4, 8, 2, "float32", "NT", batch=1, name=""),
        addmm_case(4, 8, 2, "float32", layout="column"),
        contraction_case("ik,kj->ij", "float64", name="small", i=2, j=3, k=4),
        copy2d_case(m=4, n=8, precision="float16", layout="pitched"),
        transpose_case("ab->ba", "float32", a=2, b=3),
    ):

        class Mine(Suite):
            device, cache, overhead, allow_graph = "cpu", "hot", False, True
            vendor, timeout = "torch", 60
            implementations = ("torch", "mine")
            cases = (case,)

        suite = Mine()
        for labels in itertools.product(*suite.params):
            suite.setup(*labels)
            assert len(suite.track_seconds(*labels)["samples"]) == 12
            suite.teardown(*labels)


def use_what_the_suite_imports():
    """Users copy machmeter's own benchmark files as the start of theirs."""
    for module, names in {
        "ceilings": "COPY_CASES product_case",
        "cli": "main",
        "core": "FLOAT8 PRECISIONS Call Case Implementation Measurement Stage",
        "errors": "BadInput Failed GpuUnusable ImpossibleRate TooLarge Unavailable WrongResult",
        "implementations": "find implementation registered",
        "implementations.contraction_steps": "COLD_CACHE WARM_CACHE",
        "implementations.cublaslt_steps": "API_CALLS COLD_CACHE DESCRIPTORS ENQUEUE HEURISTIC",
        "implementations.cutensor_steps": "PLAN_CACHE",
        "libraries": "preload require",
        "measuring": "measure",
        "operations": "OPERATIONS",
        "trial": "Trial",
    }.items():
        assert set(names.split()) <= set(dir(importlib.import_module(f"machmeter.{module}")))


def use_the_kernels():
    from machmeter_kernels.batched_matmul import batched_matmul
    from machmeter_kernels.contraction import clear_plans, contract, plan
    from machmeter_kernels.copy2d import copy2d
    from machmeter_kernels.matmul import matmul
    from machmeter_kernels.transpose import transpose

    a = torch.ones(2, 2, device="cuda" if torch.cuda.is_available() else "cpu")
    outs = a.new_zeros(6, 2, 2)
    copy2d(src=a, out=outs[0])
    transpose(src=a, axes=(1, 0), out=outs[1])
    matmul(a=a, b=a, out=outs[2], tf32=False)
    batched_matmul(a=a[None], b=a[None], out=outs[3:4], tf32=False)
    contract(equation="ik,kj->ij", a=a, b=a, out=outs[4], tf32=False, allow_cublas=True)
    plan("ik,kj->ij", a, a, outs[5], tf32=False, allow_cublas=True)()
    clear_plans()
    assert outs.mean((1, 2)).tolist() == [1, 1, 2, 2, 2, 2]


if __name__ == "__main__":
    for use in (use_measure, use_significance, use_suites, use_what_the_suite_imports):
        use()
    use_the_kernels()
    print("used them all")
