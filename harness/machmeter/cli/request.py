"""A run of `bench`, checked before anything is measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from machmeter.adapters import ADAPTERS
from machmeter.cli.families import Family
from machmeter.cli.hipblaslt import Counts
from machmeter.cli.loading import load_files
from machmeter.core import Cache, Case
from machmeter.devices import choose_device
from machmeter.errors import BadInput, Unavailable
from machmeter.isolation import isolated
from machmeter.measuring import check_cache

SET_UP_SECONDS = 300
LONGEST_TIMEOUT = 7 * 24 * 3600


@dataclass(frozen=True)
class Request:
    family: Family
    cases: Sequence[Case]
    files: Sequence[Path]
    names: Sequence[str]
    device: str
    cache: Cache
    counts: Counts
    timeout: float
    build_seconds: Mapping[str, float]

    @classmethod
    def checked(
        cls,
        family: Family,
        cases: Sequence[Case],
        *,
        files: Sequence[Path],
        names: Sequence[str],
        device: str,
        cache: str,
        counts: Counts,
        timeout: float,
    ) -> Self:
        """Raises BadInput. An empty `names`, `device` or `cache` leaves it to the family."""
        if not 0 < timeout <= LONGEST_TIMEOUT:
            raise BadInput(f"--timeout must be more than 0 seconds and at most a week: {timeout}")
        if counts != Counts() and not family.overhead:
            raise BadInput("iteration counts are for overheads, as in `machmeter bench overhead`")
        if cache == "cold" and family.overhead:
            raise BadInput("--cache cold is about a GPU's L2, and overheads are the host's time")

        def resolve() -> tuple[dict[str, float], str]:  # apart: the user's files may start CUDA
            load_files(files)
            chosen = [family.implementation(name) for name in names or family.default_names()]
            needs_cpu = all(ADAPTERS[each.arrays].devices == ("cpu",) for each in chosen)
            try:
                where = choose_device(device or ("cpu" if needs_cpu else family.device))
            except Unavailable as absent:
                if device:
                    raise BadInput(f"--device {device}: {absent}") from None
                where = "cuda"  # a class's rows skip, as they do in asv
            return {each.name: each.build_seconds for each in chosen}, where

        builds, device = isolated(resolve, SET_UP_SECONDS)
        state = cast(Cache, cache or (family.cache if device == "cuda" else "hot"))
        check_cache(state, device)
        return cls(family, cases, files, list(builds), device, state, counts, timeout, builds)
