"""The TCCG contractions, under their published C-A-B names.

From Springer and Bientinesi, "Design of a High-Performance GEMM-like Tensor-Tensor Multiplication",
ACM TOMS 44(3), 2018. The extents are those for float32: the largest tensor has 200 MiB or more.
"""

from machmeter import Case, contraction_case

# The extents of a, b, c and so on.
EXTENTS = {
    # InTensLi
    "abc-bda-dc": (384, 384, 24, 384),
    "abc-dca-bd": (384, 24, 376, 384),
    "abcd-dbea-ec": (96, 84, 24, 96, 96),
    "abcd-deca-be": (96, 24, 84, 96, 84),
    "abcd-ebad-ce": (96, 84, 24, 84, 96),
    "abcde-efbad-cf": (48, 36, 24, 36, 48, 36),
    "abcde-ecbfa-fd": (48, 36, 36, 24, 48, 48),
    "abcde-efcad-bf": (48, 24, 36, 36, 48, 36),
    # AO2MO
    "abcd-ea-ebcd": (96, 84, 84, 84, 96),
    "abcd-eb-aecd": (96, 84, 84, 84, 96),
    "abcd-ec-abed": (96, 84, 84, 84, 96),
    # CCSD
    "ab-ac-cb": (7248, 7240, 7248),
    "ab-acd-dbc": (384, 376, 376, 384),
    "ab-cad-dcb": (384, 376, 384, 384),
    "abc-acd-db": (384, 376, 376, 384),
    "abc-adc-bd": (384, 384, 376, 376),
    "abc-adec-ebd": (96, 84, 84, 84, 96),
    "abcd-aebf-dfce": (96, 84, 84, 96, 84, 84),
    "abcd-aebf-fdec": (96, 84, 84, 84, 84, 96),
    "abcd-eafd-fbec": (96, 84, 84, 84, 96, 96),
    # CCSD(T)
    "abcdef-dega-gfbc": (24, 20, 20, 24, 20, 20, 24),
    "abcdef-degb-gfac": (24, 20, 20, 24, 20, 20, 24),
    "abcdef-degc-gfab": (24, 20, 20, 24, 20, 20, 24),
    "abcdef-dfgb-geac": (24, 20, 20, 24, 20, 20, 24),
}


def tccg(name: str, precision: str) -> Case:
    c, a, b = (term[::-1] for term in name.split("-"))  # published in column-major order
    extents = dict(zip("abcdefg", EXTENTS[name], strict=False))
    return contraction_case(f"{a},{b}->{c}", precision, name=name, **extents)
