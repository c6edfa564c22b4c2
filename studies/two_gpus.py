"""`make two_gpus ARGS=FOLDER`: whether a history over two real GPUs blames only the guilty commits.

The first run makes ten commits in a new folder, and measures five. Copy the folder, without
.asv/env, to a machine with another GPU of that model. There the same command measures the rest.
"""

import json
import shutil
import sys
from pathlib import Path

from machmeter.results.commits import git
from machmeter.results.store import Store
from machmeter.runner.worker import isolated
from studies import planted_suite
from studies.markdown import markdown
from studies.scratch_projects import commit_all, machmeter

ROOT = Path(__file__).resolve().parent.parent
COMMITS, ON_THE_FIRST = 10, 5
ROWS = r"planted\.(MatmulHot.*float16|CopyCold)"
# By their commits. The second comes with the change of GPU.
PLANTS = dict(zip((3, ON_THE_FIRST + 1), planted_suite.SLOWED.items(), strict=True))


def make_project(root: Path) -> None:
    """Every commit changes the installed files, so none is cleared by its digest."""
    products = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "kernels", root / "kernels", ignore=products)
    for name in ("asv.conf.json", ".gitignore"):
        shutil.copy(ROOT / name, root)
    planted_suite.add_to(root)
    git(root, "init")
    plant = isolated(planted_suite.calibrate_spin, 60)
    for number in range(1, COMMITS + 1):
        plant |= [PLANTS[number]] if number in PLANTS else []
        planted_suite.write_plant(root, plant | {"commit": number})
        commit_all(root, f"Commit {number}")


def report(root: Path) -> str:
    gpus = {each.gpu for each in Store(root / ".asv/results").all_records()} - {""}
    rows, missed = [], {(f"Commit {number}", row) for number, (row, _) in PLANTS.items()}
    for each in json.loads(machmeter(root, "report", "--changes", "--format=json").output):
        row, size = f"{each['case']} {each['implementation']}", f"{each['change'] or 0:+.1%}"
        rows.append([each["subject"], row, f"{each['figure']} {each['kind']}", size, each["blame"]])
        if (each["kind"], each["blame"], each["unmeasured"]) == ("slower", "commit", 0):
            missed.discard((each["subject"], row))
    found = len(PLANTS) - len(missed)
    table = markdown(rows, ["commit", "row", "kind", "change", "blame"]) if rows else ""
    others = f"{len(rows) - found} other changes"
    return f"{table}\n\n{len(gpus)} GPUs: {found} of {len(PLANTS)} plants found, and {others}"


def main(root: Path) -> None:
    last_on_the_first = f"HEAD~{COMMITS - ON_THE_FIRST}"
    if is_first := not root.exists():
        make_project(root)
    commits = last_on_the_first if is_first else f"{last_on_the_first}..HEAD"
    if machmeter(root, "run", commits, "--machine", "either", "-b", ROWS).status:
        sys.exit("the run had failures")
    print("Now go on with another GPU." if is_first else report(root))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else sys.exit(__doc__))
