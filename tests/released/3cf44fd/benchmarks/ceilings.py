"""The card's own limits. The overview gives each rate as a share of them."""

from machmeter_benchmarks.ceilings import Arithmetic, Memory  # noqa: F401
