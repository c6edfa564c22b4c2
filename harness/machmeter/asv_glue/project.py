"""The asv project in the current folder."""

import functools
import sys
from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config
from asv.machine import Machine, MachineCollection

from machmeter.core.errors import BadInput
from machmeter.results.files import wait_for_lock

ASV = [sys.executable, "-m", "asv"]
PLUGIN, ENVIRONMENT = ".machmeter.asv_glue.environment", "shared-virtualenv"
BUILD_SECONDS = 14400  # asv would allow ten minutes, which a large CUDA extension exceeds


def has_config() -> bool:
    return any(Path().glob("asv.conf.json*"))


def load_config() -> Any:
    if not has_config():
        raise BadInput("there is no asv.conf.json here; go to its folder, or run `machmeter init`")
    try:
        return Config.load()
    except (util.UserError, ValueError, TypeError, AttributeError) as error:
        raise BadInput(f"asv.conf.json: {str(error).splitlines()[0]}") from None


def config_for_packages(project: str, env_dir: str) -> Any:
    """Two wheels or releases need no repository, and nothing but the benchmarks."""
    if not Path("benchmarks", "__init__.py").exists():
        raise BadInput("there is no asv.conf.json here, nor a benchmarks/ with an __init__.py")
    own = {"plugins": [PLUGIN], "environment_type": ENVIRONMENT, "install_timeout": BUILD_SECONDS}
    return Config.from_json({"project": project, "repo": ".", "env_dir": env_dir} | own)


def commands_in(setting: str | list[str]) -> list[str]:
    """asv takes one command, or a list of them."""
    return setting if isinstance(setting, list) else [setting]


def load_plugins(conf: Any) -> Any:
    from asv.plugin_manager import plugin_manager  # it imports all of asv's commands

    for plugin in conf.plugins:
        plugin_manager.import_plugin(plugin)
    return conf


@functools.cache
def take_turn(env_dir: Path) -> object:
    """The lock is held until this command ends, as another would install its commit over ours."""
    return wait_for_lock(env_dir / "machmeter.lock", f"another command that uses {env_dir}")


def register_machine(name: str | None) -> None:
    """This does what `asv machine --yes` does, but keeps an entry that the user already has."""
    name = name or Machine.get_unique_machine_name()
    try:
        MachineCollection.load(name)
    except util.UserError:
        MachineCollection.save(name, Machine.get_defaults() | {"machine": name})
