"""Makes .venv with what suits this machine. Arguments are further extras, such as `dev`.

MACHMETER_TARGET=cpu, cu12 or cu13 overrides the choice. Runs before anything is installed.
"""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
OLDEST_PYTHON = (3, 11)
# PyPI's torch is built for CUDA 12 up to 2.10, and for CUDA 13 from 2.11.
TORCH = {"cpu": "torch==2.13.0", "cu12": "torch==2.10.*", "cu13": "torch>=2.11"}
OLDEST_DRIVER = {"cu13": 580, "cu12": 525}
CPU_HINT = "To run on the CPU alone, set CUDA_VISIBLE_DEVICES to an empty string."


def target_for_driver(version: str) -> str:
    for target, oldest in OLDEST_DRIVER.items():
        if int(version.split(".")[0]) >= oldest:
            return target
    sys.exit(f"NVIDIA driver {version} is too old: CUDA 12 needs 525 or later. {CPU_HINT}")


def machine_target() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return "cpu"
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        sys.exit(f"nvidia-smi failed: {(answer.stdout + answer.stderr).strip()}\n{CPU_HINT}")
    return target_for_driver(answer.stdout.split()[0])


def own_torch_target() -> str | None:
    """What this interpreter's torch was built for, if it has one."""
    if Path(sys.prefix).resolve() == VENV.resolve() or not importlib.util.find_spec("torch"):
        return None
    import torch

    if torch.__version__ < "2.10":
        return None
    return f"cu{torch.version.cuda.split('.')[0]}" if torch.version.cuda else "cpu"


def choose(machine: str, own_torch: str | None) -> tuple[str, bool]:
    """The target, and whether this interpreter's torch serves it."""
    if own_torch is not None and machine == "cpu":
        return "cpu", True
    if own_torch is not None and own_torch in OLDEST_DRIVER and own_torch <= machine:
        return own_torch, True  # a newer driver runs an older CUDA
    return machine, False


def check_torch_exists(target: str, processor: str) -> None:
    if (target, processor) == ("cu12", "aarch64"):
        sys.exit(
            "On aarch64, PyPI's torch for CUDA 12 cannot use a GPU. Install a build that can, from "
            f"pytorch.org, into this Python and try again, or move to driver 580. {CPU_HINT}"
        )


def share_packages() -> None:
    # Unlike --system-site-packages, this also works when this interpreter is in a virtualenv.
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(VENV)}))
    folders = [p for p in sys.path if Path(p).name in ("site-packages", "dist-packages")]
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
    (site_packages / "machmeter-parent.pth").write_text("".join(lines))


def main(extras: list[str]) -> int:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("machmeter needs Python 3.11 or later; name one with `make PYTHON=python3.11`.")
    machine = os.environ.get("MACHMETER_TARGET", "").lower() or machine_target()
    if machine not in TORCH:
        sys.exit(f"MACHMETER_TARGET is {machine!r}; choose from {', '.join(TORCH)}.")
    target, shared = choose(machine, own_torch_target())
    if not shared:
        check_torch_exists(target, platform.machine())
    print(f"Installing for {target}" + (", with your own torch" if shared else ""), flush=True)

    if not (VENV / "bin" / "pip").exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    if shared:
        share_packages()
    if target != "cpu":
        extras = [*extras, target]
    install = [str(VENV / "bin" / "python"), "-m", "pip", "install"]
    harness = ["-e", f".[{','.join(extras)}]" if extras else "."]
    needs_torch = not (shared or any(VENV.glob("lib/*/site-packages/machmeter-parent.pth")))
    return subprocess.call(
        [*install, *harness, *([TORCH[target]] if needs_torch else [])], cwd=ROOT
    ) or subprocess.call([*install, "--no-deps", "-e", "kernels"], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
