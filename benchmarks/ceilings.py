"""The best that the card is seen to do. Reports give every other rate as a share of these."""

from machmeter.asv_glue.suite import Suite
from machmeter.ceilings import COPY_CASES, product_case
from machmeter.core import PRECISIONS


class Memory(Suite):
    implementations = ("torch",)
    cases = COPY_CASES


class Arithmetic(Suite):
    implementations = ("torch",)
    cases = tuple(map(product_case, PRECISIONS))
