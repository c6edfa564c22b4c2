"""A temporary repository with this project's asv configuration, driven by the real asv."""

import json
import os
import shutil
import subprocess
import textwrap

from asv.results import iter_results

from machmeter.asv_glue.bench import ASV
from support import ROOT


class Project:
    def __init__(self, folder, benchmarks, **settings):
        """`benchmarks` is the text of benchmarks/toy.py. There is no GPU unless `env` is edited."""
        self.root = folder / "project"
        self.results_dir = self.root / ".asv" / "results"
        self.env = {
            **os.environ,
            "HOME": str(folder),  # asv keeps its machine file there
            "CUDA_VISIBLE_DEVICES": "",
            "PIP_NO_INDEX": "1",
            "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        self.write("benchmarks/__init__.py", "")
        self.write("benchmarks/toy.py", benchmarks)
        self.write(".gitignore", ".asv\n__pycache__\n")
        conf = json.loads((ROOT / "asv.conf.json").read_text())
        self.write("asv.conf.json", json.dumps(conf | settings))
        self.git("init", "--initial-branch=main")
        self.asv("machine", "--yes")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(textwrap.dedent(text))

    def commit(self, message, kernel=None):
        """`kernel` is the text of machmeter_kernels/matmul.py."""
        if kernel is not None:
            self.write("kernels/machmeter_kernels/__init__.py", "")
            self.write("kernels/machmeter_kernels/matmul.py", kernel)
            shutil.copy(ROOT / "kernels" / "pyproject.toml", self.root / "kernels")
        self.git("add", "--all")
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        self.git(*identity, "commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD").strip()

    def git(self, *arguments):
        return self.run(["git", *arguments])

    def asv(self, *arguments, **options):
        return self.run([*ASV, *arguments], **options)

    def run(self, command, status=0, **env):
        done = subprocess.run(
            command,
            cwd=self.root,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def results(self, commit):
        return [r for r in iter_results(str(self.results_dir)) if r.commit_hash == commit]

    def values(self, commit, benchmark):
        (result,) = self.results(commit)
        return result.get_result_value(benchmark, result.get_result_params(benchmark))

    def records(self, commit):
        (path,) = self.results_dir.glob(f"records/*/{commit[:8]}.jsonl")
        return [json.loads(line) for line in path.read_text().splitlines()]
