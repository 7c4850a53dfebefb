name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  reproduce:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      DVC_NO_ANALYTICS: "1"
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the diffs need the commit that this one builds on
      - uses: actions/setup-python@v7
        with:
          # The last is the default. The others check the exported module and the GPU benchmark.
          python-version: |
            3.9
            3.12
            3.15
      - run: .ci/run
      - name: Summarise the changes in params and metrics
        if: ${{ !cancelled() }}
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
        run: |
          git cat-file -e "$BASE^{commit}" 2>/dev/null || BASE=HEAD
          {
            echo "## Params"
            .venv/bin/dvc params diff --md "$BASE"
            echo "## Metrics"
            .venv/bin/dvc metrics diff --md "$BASE"
          } >> "$GITHUB_STEP_SUMMARY"
