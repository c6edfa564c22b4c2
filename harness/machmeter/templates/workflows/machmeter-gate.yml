name: Performance gate

# This runs a pull request's code. It must never be given a secret or a token that can write.
# A fork can edit this file, so also require approval for all external contributors in the
# repository's Actions settings.
on:
  pull_request:
  # To build elsewhere, delete the line above, and call this from the workflow that builds.
  workflow_call:
    inputs:
      head-wheel:
        description: An artifact with one wheel, built from GitHub's merge commit.
        type: string
      base-wheel:
        description: An artifact with one wheel, built from that commit's first parent.
        type: string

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
      # Only someone with write access can re-run a job, and a re-run keeps its commit.
      - name: A fork's commit runs only when a maintainer re-runs this workflow
        if: >-
          github.event.pull_request.head.repo.full_name != github.repository
          && github.run_attempt == 1
        run: |
          echo "::error::A maintainer must review this commit, and then choose Re-run all jobs."
          exit 1

  gate:
    needs: approval
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    # GitHub's merge commit is what would land. A branch itself may lack what the base's tests need.
    env:
      BASE: ${{ github.sha }}^1
      HEAD: ${{ github.sha }}
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.sha }}
          fetch-depth: 0
          persist-credentials: false
      # Only the project is built from HEAD. The pull request that adds the gate brings its own.
      - name: Take the benchmarks of the pull request's base
        run: |
          if git cat-file -e "$BASE:.github/machmeter-requirements.txt" 2>/dev/null; then
            git checkout --detach "$BASE"
          fi
      - name: Install machmeter
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r .github/machmeter-requirements.txt
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - if: inputs.base-wheel
        uses: actions/download-artifact@v8
        with:
          name: ${{ inputs.base-wheel }}
          path: ${{ runner.temp }}/base
      - if: inputs.head-wheel
        uses: actions/download-artifact@v8
        with:
          name: ${{ inputs.head-wheel }}
          path: ${{ runner.temp }}/head
      # Exit status 2, for no verdict, fails the check as a regression does.
      - name: Judge the head
        env:
          BASE_WHEEL: ${{ inputs.base-wheel }}
          HEAD_WHEEL: ${{ inputs.head-wheel }}
        run: |
          sides=("$BASE" "$HEAD")
          [ -z "$BASE_WHEEL" ] || sides=("$RUNNER_TEMP"/base/*.whl "$HEAD")
          [ -z "$HEAD_WHEEL" ] || sides=("${sides[0]}" "$RUNNER_TEMP"/head/*.whl)
          machmeter gate --summary "$GITHUB_STEP_SUMMARY" "${sides[@]}"
