"""The 57 transposes of the TTC and HPTT benchmark (Springer et al.), each near 200 MiB in float32.

They are published in column-major order. These are the same movements of data in row-major order.
"""

from machmeter import Case, transpose_case

# The order into which abc... is copied, and three shapes for each.
SHAPES = {
    "ba": ("7264x7264", "1216x43408", "43408x1216"),
    "bac": ("384x384x368", "384x64x2144", "2307x64x368"),
    "acb": ("355x384x384", "59x384x2320", "59x2320x384"),
    "cba": ("384x355x384", "384x59x2320", "2320x59x384"),
    "cbad": ("96x75x96x80", "96x75x16x464", "582x75x16x80"),
    "dacb": ("75x96x75x96", "75x96x12x608", "75x608x12x96"),
    "cadb": ("75x96x75x96", "75x96x12x608", "75x608x12x96"),
    "badc": ("75x75x96x96", "75x12x96x608", "75x12x608x96"),
    "dcba": ("96x75x75x96", "96x75x12x608", "608x75x12x96"),
    "bdcae": ("48x28x28x48x32", "48x28x28x8x176", "298x28x28x8x32"),
    "eadcb": ("28x48x28x28x48", "28x48x28x4x352", "28x352x28x4x48"),
    "bdaec": ("28x28x48x28x48", "28x28x48x4x352", "28x28x352x4x48"),
    "caebd": ("28x28x28x48x48", "28x28x4x48x352", "28x28x4x352x48"),
    "edcba": ("48x28x28x28x48", "48x28x28x4x352", "352x28x28x4x48"),
    "ebadcf": ("15x15x32x15x32x16", "15x15x32x15x10x48", "15x15x103x15x10x16"),
    "beafdc": ("15x15x32x15x15x32", "15x15x32x15x5x112", "15x15x112x15x5x32"),
    "caebfd": ("15x15x15x32x15x32", "15x15x15x32x5x112", "15x15x15x112x5x32"),
    "bfeadc": ("15x15x32x15x15x32", "15x15x32x15x5x112", "15x15x112x15x5x32"),
    "fedcba": ("32x15x15x15x15x32", "32x15x15x15x5x112", "112x15x15x15x5x32"),
}


def ttc(precision: str) -> list[Case]:
    """In the published order, and numbered from 1."""
    cases: list[Case] = []
    for order, shapes in SHAPES.items():
        for shape in shapes:
            extents = dict(zip(sorted(order), map(int, shape.split("x")), strict=True))
            name = f"ttc{len(cases) + 1:02}-{shape}-{order}"
            equation = f"{''.join(extents)}->{order}"
            cases.append(transpose_case(equation, precision, name=name, strides=None, **extents))
    return cases
