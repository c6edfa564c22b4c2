name: Performance history

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

# One run at a time. GitHub drops all but the newest that waits, which then measures their commits.
concurrency:
  group: machmeter-history

jobs:
  measure:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - name: Install machmeter
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r .github/machmeter-requirements.txt
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - run: machmeter results pull
      # One name, so that the history goes on when the runner is replaced.
      - run: machmeter fleet HEAD --last 20 --local --machine ci
      - if: ${{ !cancelled() }}  # a failed row belongs in the history too
        uses: actions/upload-artifact@v7
        with:
          name: results
          path: .asv/results
          include-hidden-files: true

  # On a hosted runner, so that the GPU machine never holds a token that can write.
  publish:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: actions/download-artifact@v8
        with:
          name: results
          path: .asv/results
      - name: Install machmeter
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r .github/machmeter-requirements.txt
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - run: machmeter results push
        env:
          GIT_AUTHOR_NAME: github-actions[bot]
          GIT_COMMITTER_NAME: github-actions[bot]
          EMAIL: github-actions[bot]@users.noreply.github.com
      - run: asv publish
      - uses: actions/upload-pages-artifact@v5
        with:
          path: .asv/html
      - id: pages
        uses: actions/deploy-pages@v5
