"""Eigen and hidet, which are compiled on the user's machine."""

import shutil

import pytest
import torch
from machmeter_benchmarks.implementations import eigen, eigen_build, hidet
from machmeter_benchmarks.implementations.requirements import require_nvcc

from machmeter.core.errors import Failed, Unavailable
from machmeter.implementations.libraries import require
from machmeter.operations import contraction_case, matmul_case
from support import measured, needs, validate

HOPPER = (9, 0)


@pytest.fixture
def headers():
    needs(require_nvcc)
    return needs(eigen_build.find_headers)


@pytest.mark.slow
def test_eigen_is_built_once_for_a_set_of_headers(headers, tmp_path, monkeypatch):
    for folder in ("Eigen", "unsupported"):
        shutil.copytree(headers / folder, tmp_path / folder)
    monkeypatch.setenv("EIGEN3_INCLUDE_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-Xcompiler=-O0 -Xptxas=-O0 -Xcicc=-O0")  # for speed
    library = eigen_build.build("float32", HOPPER)
    built = library.stat()
    assert eigen.load.__wrapped__("float32", HOPPER).eigen_version()[:1].isdigit()
    assert library.stat().st_ino == built.st_ino

    (tmp_path / eigen_build.TENSOR_HEADER).write_text("#error a later commit\n")
    with pytest.raises(Failed, match=r"nvcc cannot build .*#error a later commit"):
        eigen_build.build("float32", HOPPER)
    assert list(library.parent.iterdir()) == [library]


def test_absent_tools_skip_and_a_wrong_setting_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("EIGEN3_INCLUDE_DIR", str(tmp_path))
    with pytest.raises(Failed, match="which has no unsupported/Eigen/CXX11/Tensor"):
        eigen_build.build("float32", HOPPER)

    (tmp_path / eigen_build.TENSOR_HEADER).parent.mkdir(parents=True)
    (tmp_path / eigen_build.TENSOR_HEADER).touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match="nvcc is not on PATH"):
        eigen_build.build("float32", HOPPER)

    monkeypatch.delenv("EIGEN3_INCLUDE_DIR")
    monkeypatch.setattr(eigen_build, "PREFIXES", [tmp_path])
    with pytest.raises(Unavailable, match="headers are not installed"):
        eigen_build.build("float32", HOPPER)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_eigen(precision, headers):
    needs(lambda: eigen.load(precision, torch.cuda.get_device_capability()))
    for layout in ("NN", "NT", "TN", "TT"):
        validate(matmul_case(67, 131, 45, precision, layout), "eigen", "cuda")
    case = contraction_case("km,nk->nm", precision, m=256, k=64, n=512)
    measurement = measured(case, "eigen", "cuda")
    assert measurement.method != "host"
    assert measurement.details["eigen"][0].isdigit()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float16", "tf32"])
def test_hidet(precision):
    needs(require_nvcc)
    needs(lambda: require("hidet"))
    measurement = measured(matmul_case(1024, 768, 3072, precision), "hidet-space0", "cuda")
    assert measurement.method == "graph"
    assert measurement.details == {"solutions": 1, "candidate": 0}


@pytest.mark.gpu
@pytest.mark.parametrize("variant", hidet.IS_A_SHARED)
def test_hidets_kernel_for_hopper(variant):
    needs(require_nvcc)
    needs(lambda: require("hidet"))
    case, prepare = matmul_case(1024, 768, 3072, "float16"), hidet.in_space(0, variant)
    measurement = needs(lambda: measured(case, prepare, "cuda"))
    assert measurement.method == "graph"
    assert measurement.details == {"solutions": 1, "candidate": 0}


@pytest.mark.gpu
def test_hidet_is_never_credited_with_its_call_to_cublas():
    needs(require_nvcc)
    needs(lambda: require("hidet"))
    compiled = hidet.build(1024, 768, 3072, "float16", 1, torch.cuda.get_device_capability())
    assert (len(compiled.candidates), hidet.own_kernels(compiled)) == (1, [])
    with pytest.raises(Unavailable, match="only a call to cuBLAS"):
        validate(matmul_case(1024, 768, 3072, "float16"), "hidet-space1", "cuda")
