"""A check's options. The call's own come first, then its test's marker, then pyproject.toml."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pytest

if TYPE_CHECKING:
    from machmeter.direct.checking import Check

MARKER = "machmeter"
MARKER_HELP = (
    f"{MARKER}(bench=True, cache='hot', backward=True, skip=[], thorough=False, tf32=False): "
    "how this test's checks are validated and timed"
)


@dataclass(frozen=True)
class Options:
    bench: bool = True
    """This is false for a test that is never timed."""
    cache: Literal["hot", "cold"] = "hot"
    backward: bool = True
    """The backward pass is timed too, where there is one."""
    skip: tuple[str, ...] = ()
    thorough: bool = False
    tf32: bool = False

    def updated(self, given: dict[str, Any], where: str) -> Options:
        import msgspec

        from machmeter.core.errors import check_choice
        from machmeter.validation.probes.families import FAMILIES

        try:
            for name in given:
                check_choice("option", name, vars(self))
            new = msgspec.convert(vars(self) | given, Options)
            for family in new.skip:
                check_choice("family of probes", family, FAMILIES)
        except ValueError as error:
            raise pytest.UsageError(f"{where}: {error}") from None
        return replace(new, skip=tuple(dict.fromkeys((*self.skip, *new.skip))))

    def applied_to(self, check: Check) -> Check:
        skip, thorough = check.options["skip"], check.options["thorough"] or self.thorough
        skip = dict.fromkeys([*([skip] if isinstance(skip, str) else skip), *self.skip])
        options = {**check.options, "skip": list(skip), "thorough": thorough}
        check = replace(check, options=options)
        # A case in TF32 is one of float32 inputs, so a project's default leaves the others be.
        in_tf32 = self.tf32 and check.posing.case.precision == "float32"
        return replace(check, tf32=True) if in_tf32 else check


def is_timing(config: pytest.Config) -> bool:
    return bool(config.option.machmeter_bench or config.option.machmeter_json)


def options_of(item: pytest.Item) -> Options:
    config = item.config
    folder = config.inipath.parent if config.inipath else config.rootpath
    options = _of_the_project(config.rootpath if config.rootpath.is_relative_to(folder) else folder)
    # The nearest has the last word, and pytest lists a parameter's after its function's.
    own = {id(each) for each in getattr(getattr(item, "callspec", None), "marks", ())}
    markers = [*item.iter_markers(MARKER)][::-1]
    for marker in sorted(markers, key=lambda each: id(each) in own):
        where = f"the {MARKER} marker of {item.nodeid}"
        if marker.args:
            raise pytest.UsageError(f"{where} takes only keywords, as in cache='cold'")
        options = options.updated(dict(marker.kwargs), where)
    is_asked = config.getoption("machmeter_thorough", False)
    return replace(options, thorough=True) if is_asked else options


@functools.cache
def _of_the_project(folder: Path) -> Options:
    import tomllib

    for path in (each / "pyproject.toml" for each in (folder, *folder.parents)):
        if path.is_file():
            try:
                tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
            except ValueError as error:
                raise pytest.UsageError(f"{path}: {error}") from None
            return Options().updated(tools.get("machmeter", {}), f"[tool.machmeter] in {path}")
    return Options()
