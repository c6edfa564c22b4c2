"""The linear layers of Meta's Llama 3, as Y = X Wᵀ. The token counts and the fusing are ours."""

from machmeter import Case, matmul_case

MODELS = {"8b": (4096, 14336), "70b": (8192, 28672)}  # the hidden and the feed-forward width
KEY_WIDTH = 8 * 128  # heads × their size; values are as wide
VOCABULARY = 128256
DECODE_TOKENS = (1, 32)
PREFILL_TOKENS = (2048, 8192)


def layers(model: str, tokens: int, precision: str, scales: str = "") -> list[Case]:
    hidden, feed_forward = MODELS[model]
    widths = {
        "qkv": (hidden, hidden + 2 * KEY_WIDTH),
        "attn_out": (hidden, hidden),
        "gate_up": (hidden, 2 * feed_forward),
        "down": (feed_forward, hidden),
    }
    if tokens in DECODE_TOKENS:  # a prefill needs logits for its last token only
        widths["lm_head"] = (hidden, VOCABULARY)
    return [
        matmul_case(tokens, k, n, precision, "NT", name=f"{model}-{layer}", scales=scales)
        for layer, (k, n) in widths.items()
    ]
