#!/bin/sh -e
# Give a new project a history, gate it and share the results. Run it in an empty folder.
git init --quiet .
printf '[project]\nname = "mylib"\nversion = "1"\n[tool.setuptools]\npy-modules = ["mylib"]\n' > pyproject.toml
echo 'def matmul(a, b, out): out.copy_(a @ b)' > mylib.py
git add . && git commit --quiet -m "Add matmul"

machmeter init --function mylib.matmul
machmeter run -b 'Cpu.*255x'      # measures HEAD, and publishes .asv/html
machmeter report

echo 'def matmul(a, b, out): out.copy_(a[:, 1:] @ b[1:])' > mylib.py
git commit --quiet -am "Drop a term"
machmeter gate HEAD~1 HEAD -b 'Cpu.*255x.*ours' || echo "The gate exited with $?."

git init --quiet --bare .asv/remote
machmeter results push --remote .asv/remote
