"""A user's project whose commits have fixed hashes, so that stored results can refer to them."""

import os
import subprocess

PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "mylib"
version = "1"

[tool.setuptools]
py-modules = ["mylib"]
"""
KERNELS = {
    "Have no matmul yet": "",
    "Add matmul": "def matmul(a, b, out): out.copy_(a @ b)\n",
    "Drop a term": "def matmul(a, b, out): out.copy_(a[:, 1:] @ b[1:])\n",
    "Raise": "def matmul(a, b, out): raise KeyError('tile')\n",
    "Mend": "def matmul(a, b, out): out[:] = a @ b\n",
}
IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in dict(NAME="test", EMAIL="test@example.com", DATE="1700000000 +0000").items()
}


def make_commits(root):
    env = os.environ | IDENTITY | {"GIT_CONFIG_GLOBAL": os.devnull}
    root.mkdir()
    (root / "pyproject.toml").write_text(PYPROJECT)
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main"], cwd=root, check=True)
    for subject, kernel in KERNELS.items():
        (root / "mylib.py").write_text(kernel)
        for command in (["add", "--all"], ["commit", "--quiet", "-m", subject]):
            subprocess.run(["git", *command], cwd=root, env=env, check=True)
    return root
