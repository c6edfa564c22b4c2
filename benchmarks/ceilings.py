"""The best that the GPU is seen to do. Reports give every other rate as a share of these."""

from machmeter import Suite
from machmeter.core import PRECISIONS
from machmeter.runner.ceilings import COPY_CASES, product_case


class Memory(Suite):
    implementations = ("torch",)
    cases = COPY_CASES


class Arithmetic(Suite):
    implementations = ("torch",)
    cases = tuple(map(product_case, PRECISIONS))
