"""Reads one call from each tool's log. BadInput says why a call cannot be a case."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from machmeter.cases.blas import Matrix, gemm_case
from machmeter.cases.fields import make_case, parse_dtype, parse_extent, parse_flag, parse_number
from machmeter.core import Case
from machmeter.core.case import dtype_named
from machmeter.core.errors import BadInput, check_choice
from machmeter.operations import BUILT_IN, matmul_case

ALIGNMENT = 16  # bytes; libraries choose other kernels for a pointer with less
TUNABLE_OP = re.compile(
    r"(?i)(Gemm|GemmAndBias|GemmStridedBatched|ScaledGemm)TunableOp_(\S+?)_[NTC]{2}\W+"
    r"([NTC])([NTC])_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?"
    r"(?:_rw_(\d))?(?:_bias_(\w+))?(?!\w)"
)
TYPES = {
    # TunableOp's, hipBLASLt's and cuBLASLt's names, where `parse_dtype` does not know them.
    "c10::complex<float>": "complex64", "c10::complex<double>": "complex128",
    "f32_c": "complex64", "f64_c": "complex128", "bf8": "float8_e5m2", "i32": "int32",
    "r_16f": "float16", "r_16bf": "bfloat16", "r_32f": "float32", "r_64f": "float64",
    "r_8f_e4m3": "float8_e4m3", "r_8f_e5m2": "float8_e5m2", "r_8i": "int8", "r_32i": "int32",
    "c_32f": "complex64", "c_64f": "complex128",
}  # fmt: skip
# Any value of these, but for one that means "off", asks for something that a case cannot hold.
HIPBLASLT_EXTRAS = (
    *("grouped_gemm", "activation_type", "gradient", "use_e", "amaxd", "scalec", "scaled"),
    *("scalealpha_vector", "swizzlea", "swizzleb", "swizzle_a", "swizzle_b"),
)
HIPBLASLT_SYNONYMS = {
    "sizem": "m", "sizen": "n", "sizek": "k", "r": "precision",
    "transposea": "transa", "transposeb": "transb",
}  # fmt: skip
CUBLASLT_LAYOUT = {"type", "rows", "cols", "ld", "batchCount", "stridedBatchOffset"}
CUBLASLT_COMPUTE = {
    *("computeType", "scaleType", "transa", "transb", "smCountTarget", "pointerMode", "epilogue"),
    *("biasPointer", "biasDataType", "aScalePointer", "bScalePointer", "aScaleMode", "bScaleMode"),
    "fastAccumulationFlag",
}


def tunable_op(text: str) -> Case:
    """It logs neither alpha, beta nor the strides of a batch."""
    if not (call := TUNABLE_OP.match(text)):
        raise BadInput("it is not a GEMM as TunableOp writes one")
    kind, types, first, second, m, n, k, batch, lda, ldb, ldc, by_row, bias = call.groups()
    is_scaled = kind.lower() == "scaledgemm"
    names = re.findall(r"(?i)(?:Float8_)?[^_]+", types)
    if len(names) != (3 if is_scaled else 1):
        raise BadInput(f"unknown types {types!r}")
    a, b, d = (_dtype(name).replace("tf32", "float32") for name in (names * 3)[:3])
    return gemm_case(
        map(int, (m, n, k)),
        Matrix(a, first, int(lda or 0)),
        Matrix(b, second, int(ldb or 0)),
        Matrix(d, "N", int(ldc or 0)),
        batch=int(batch or 1),
        tf32=types.lower() == "tf32",
        bias=kind.lower() == "gemmandbias" or (bias or "none").lower() != "none",
        scales=("row" if by_row == "1" else "tensor") * is_scaled,
    )


def hipblaslt_command(text: str) -> Case:
    """An option with no value is a flag that is on."""
    if not text.startswith("hipblaslt"):
        raise BadInput("machmeter reads hipBLASLt's commands, and not rocBLAS's")
    options = re.findall(r"\s--?([A-Za-z]\w*)(?:(?:=|\s+)(?!--?[A-Za-z])([^\s\"]+))?", text)
    return hipblaslt_row({name.lower(): value or "1" for name, value in options})


def hipblaslt_row(given: Mapping[str, str]) -> Case:
    row = {HIPBLASLT_SYNONYMS.get(name, name): v.lower() for name, v in given.items() if v}
    _refuse(name for name in HIPBLASLT_EXTRAS if row.get(name, "0") not in ("0", "none", "void"))
    if row.get("function", "matmul") != "matmul" or not {*"mnk"} <= row.keys():
        raise BadInput("it does not give a matmul's m, n and k")
    usual = row.get("precision") or row.get("d_type", "f16_r")
    # No real call writes a whole batch to one place, so there a stride of 0 means the default.
    has_strides = _whole(row, "stride_d") or _whole(row, "stride_c")

    def matrix(name: str) -> Matrix:
        stride = _whole(row, f"stride_{name}")
        return Matrix(
            _dtype(row.get(f"{name}_type", usual)),
            row.get(f"trans{name}", "n"),
            _whole(row, f"ld{name}"),
            stride if stride or (has_strides and f"stride_{name}" in row) else None,
        )

    modes = {row.get(name, "0") for name in ("scalea", "scaleb")}
    if not modes <= {"0", "1", "2"} or modes == {"1", "2"}:
        raise BadInput("its scales are neither one for each tensor nor one for each row")
    compute = row.get("compute_type", "f32_r").removeprefix("c_")
    _refuse([f"compute_type {compute}"] * (compute not in ("f32_r", "xf32_r", "f64_r", "i32_r")))
    return gemm_case(
        (_whole(row, name) for name in "mnk"),
        *map(matrix, "abd"),
        c=matrix("c"),
        batch=_whole(row, "batch_count") or 1,
        tf32=compute == "xf32_r",
        alpha=parse_number("alpha", row.get("alpha", "1")),
        beta=parse_number("beta", row.get("beta", "0")),
        bias=parse_flag("bias_vector", row.get("bias_vector", "0")),
        scales={"0": "", "1": "tensor", "2": "row"}[max(modes)],
    )


def cublaslt_trace(text: str) -> Case:
    """It logs beta, and the addresses from which alignment follows, but not alpha."""
    parts = {name: _pairs(inner) for name, inner in re.findall(r"(\w+)[dD]esc=\[([^]]*)]", text)}
    outer = _pairs(re.sub(r"\[[^]]*]", "", text))
    if not ({*"ABCD", "compute"} <= parts.keys() and "beta" in outer):
        raise BadInput("the line is cut short")
    compute = parts.pop("compute")
    _refuse(compute.keys() - CUBLASLT_COMPUTE)
    _refuse(
        f"{k}={v}" for each in parts.values() for k, v in each.items() if k not in CUBLASLT_LAYOUT
    )
    epilogue, kind = compute.get("epilogue", "EPILOGUE_DEFAULT"), compute.get("computeType", "")
    modes = {compute.get(f"{name}ScaleMode") for name in "ab"}
    _refuse([epilogue] * (epilogue not in ("EPILOGUE_DEFAULT", "EPILOGUE_BIAS")))
    _refuse([kind] * (not re.fullmatch("COMPUTE_(32F|64F|32I)(_PEDANTIC|_FAST_TF32)?", kind)))
    _refuse(map(str, modes) if modes not in ({None}, {"OUTER_VEC_32F"}) else ())
    _refuse(["a vector of alphas"] * ("VECTOR" in compute.get("pointerMode", "")))

    def matrix(name: str) -> Matrix:
        layout, dtype = parts[name], _dtype(parts[name].get("type", ""))
        size = dtype_named(dtype).itemsize
        return Matrix(
            dtype,
            compute.get(f"trans{name.lower()}", "OP_N").removeprefix("OP_"),
            _whole(layout, "ld"),
            _whole(layout, "stridedBatchOffset"),  # a value is logged only if it is not 0
            int(outer.get(name, "0"), 16) % ALIGNMENT // size,
        )

    a, b, c, d = map(matrix, "ABCD")
    depth = _whole(parts["A"], "cols" if a.transposed == "N" else "rows")
    is_scaled = "aScalePointer" in compute or "bScalePointer" in compute
    return gemm_case(
        (_whole(parts["D"], "rows"), _whole(parts["D"], "cols"), depth),
        *(a, b, d),
        c=c,
        batch=_whole(parts["D"], "batchCount") or 1,
        tf32=kind.endswith("TF32"),
        beta=parse_number("beta", outer["beta"]),
        bias=epilogue == "EPILOGUE_BIAS",
        scales=("tensor" if modes == {None} else "row") * is_scaled,
    )


def aiter_row(row: Mapping[str, str]) -> Case:
    """It is row-major, with weights of n × k, as in a linear layer."""
    flags = {n: parse_flag(n, row.get(n) or "0") for n in ("bias", "scaleab", "bpreshuffle")}
    _refuse(["preshuffled weights"] * flags["bpreshuffle"])
    quantised = row.get("q_dtype_w")
    m, k, n = (parse_extent(name, row.get(name, "")) for name in "mkn")
    return matmul_case(
        *(m, k, n, _dtype(quantised or row.get("dtype", "")), "NT"),
        batch=_whole(row, "b") or 1,
        bias=flags["bias"],
        scales="row" if quantised else "tensor" * flags["scaleab"],
        out_dtype=_dtype(row["outdtype"]) if row.get("outdtype") else "",
    )


def recorded(text: str) -> Case:
    """A line that `record_cases` wrote. Its fields are those of the command line."""
    try:
        fields: dict[str, Any] = json.loads(text)
    except ValueError:
        raise BadInput("it is not a whole line of JSON") from None
    if "not_recorded" in fields:
        raise BadInput(f"{fields['not_recorded']} × {fields.get('count', 1)}")
    check_choice("operation", operation := str(fields.pop("operation", "matmul")), BUILT_IN)
    return make_case(operation, {name: str(v) for name, v in fields.items() if name != "label"})


def _dtype(name: str) -> str:
    spelling = name.strip().lower().removesuffix("_r")
    return "int32" if spelling.endswith("int32") else TYPES.get(spelling) or parse_dtype(spelling)


def _whole(fields: Mapping[str, str], name: str) -> int:
    return parse_extent(name, fields.get(name) or "0", least=0)


def _pairs(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=([^\s\"]*)", text))


def _refuse(extras: Iterable[str]) -> None:
    if listed := sorted(extras):
        raise BadInput(f"a case cannot have {' or '.join(listed)}")
