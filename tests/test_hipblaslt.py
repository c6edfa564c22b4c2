"""The rows and counts of hipBLASLt's overhead benchmark."""

from machmeter.cli.hipblaslt import Counts, api_rows
from machmeter.implementations.cublaslt_steps import API_CALLS
from machmeter.report.rows import Row

STEPS = [step.name for step in API_CALLS]


def test_the_ten_published_rows_come_first_and_in_order():
    measured = dict(status="ok", mean_seconds=2.5e-6, best_seconds=1e-6, details={"solutions": 8})
    rows = [Row("addmm", "case", step, "cuda", "hot", **measured) for step in STEPS]
    lines = api_rows([*rows, Row("addmm", "case", "torch", "cuda", "hot", "wrong")])
    assert lines[0] == ("api_overhead", "cublasLtMatmulAlgoGetHeuristic", 8, "2.500000", "1.000000")
    names = [line[1] for line in lines]
    assert names[6:13] == [
        "cublasLtMatmulAlgoGetHeuristic[Neg1]",
        "nvmath::Matmul.plan[Neg1]",
        "cublasLtMatmul",
        "nvmath::Matmul.execute",
        "empty-call",
        "descriptors",
        "cublasLtMatmulAlgoGetHeuristic[uncached]",
    ]
    assert len(set(names)) == len(STEPS)


def test_steps_with_many_results_have_their_own_count():
    fewer = [step for step in STEPS if Counts().of_step(step) == (10, 100)]
    assert [step for step in fewer if "uncached" not in step] == [
        "heuristic-100", "plan-100", "heuristic-all", "plan-all", "algorithms-all",
    ]  # fmt: skip
    assert len(fewer) == 9
    assert Counts().of_step("heuristic-uncached") == (10, 1000)
