name: Performance gate

# This event runs the base branch's copy of this file, so a pull request cannot edit its way past
# the approval. It must never be given a secret, a cache or a token that can write.
on:
  pull_request_target:
    types: [opened, reopened, synchronize, labeled]

permissions:
  contents: read

concurrency:
  group: machmeter-gate-${{ github.event.pull_request.number }}

jobs:
  # A job that fails, since one that is skipped would count as a passed check. Require both.
  approval:
    runs-on: ubuntu-latest
    permissions: {}
    steps:
      - name: A fork's commit runs only when a maintainer adds the label, and once for each time
        if: >-
          github.event.pull_request.head.repo.full_name != github.repository
          && !(github.event.action == 'labeled' && github.event.label.name == 'run-gpu')
        run: |
          echo "::error::A maintainer must review this commit, then add the label run-gpu (again)."
          exit 1

  gate:
    needs: approval
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
      HEAD: ${{ github.event.pull_request.head.sha }}
    steps:
      # The base branch: the benchmarks are its own, and only the project is built from the head.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git fetch origin "$BASE" "$HEAD"
      - name: Install machmeter
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r .github/machmeter-requirements.txt
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - run: machmeter gate --merge-base --summary "$GITHUB_STEP_SUMMARY" "$BASE" "$HEAD"
