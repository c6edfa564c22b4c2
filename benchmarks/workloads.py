"""Shapes that people really run. They are outside the core set."""

from machmeter import Suite, matmul_case

from . import llama3, tccg, ttc


class Tccg(Suite):
    cache = "cold"
    vendor = "cutensor"
    implementations = ("torch", "cupy", "cutensor", "machmeter")
    cases = tuple(tccg.tccg(name, p) for p in ("float16", "tf32") for name in tccg.EXTENTS)


class Ttc(Suite):
    cache = "cold"
    vendor = "cutensor"
    implementations = ("torch", "cupy", "cutensor", "machmeter")
    cases = tuple(ttc.ttc("float32"))


class Llama3(Suite):
    cache = "cold"  # the other layers' weights pass through L2 between two uses of one
    implementations = ("torch", "cublaslt-best", "machmeter")
    cases = tuple(
        case
        for model in llama3.MODELS
        for tokens in (*llama3.DECODE_TOKENS, *llama3.PREFILL_TOKENS)
        for case in llama3.layers(model, tokens, "bfloat16")
    )


class Float8(Suite):
    cache = "cold"
    implementations = ("torch", "cublaslt", "cublaslt-best")
    cases = (
        matmul_case(4096, 4096, 4096, "float8_e4m3", "NT"),
        *llama3.layers("8b", 32, "float8_e4m3"),
        *llama3.layers("8b", 2048, "float8_e4m3"),
    )


class Batched(Suite):
    cache = "cold"
    implementations = ("torch", "cupy", "cublas", "cublaslt", "machmeter")
    cases = (
        # Attention with 32 heads of 128 over 2,048 tokens, and one new token for 8 such sequences.
        matmul_case(2048, 128, 2048, "float16", "NT", batch=32, name="scores"),
        matmul_case(2048, 2048, 128, "float16", batch=32, name="values"),
        matmul_case(1, 128, 2048, "float16", "NT", batch=256, name="scores"),
        # Many small matmuls, as in finite elements, and a few large ones.
        matmul_case(16, 16, 16, "float32", batch=16384),
        matmul_case(64, 64, 64, "float64", batch=1024),
        matmul_case(1024, 1024, 1024, "float16", batch=8),
    )
