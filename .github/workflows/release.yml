# Builds each variant in a job of its own, benchmarks each in another, and gates them together.
# To use it in another project, set SIMDWHEEL to a wheel or git URL that pip can install.
name: release

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  SIMDWHEEL: .
  PYTHON: "3.11"

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ env.PYTHON }}
      - run: pip install "$SIMDWHEEL"
      - id: list
        run: |
          matrix=$(simdwheel list --release --format github)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  build:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      VARIANT: ${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: recursive
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ env.PYTHON }}
      - run: sudo apt-get update && sudo apt-get install -y qemu-user
      - run: pip install "$SIMDWHEEL"
      # The gate has the last word, as it knows the waivers and every machine's evidence.
      - run: simdwheel build "$VARIANT" --no-bench
        continue-on-error: true
      - run: simdwheel verify "$VARIANT"
        continue-on-error: true
      - uses: actions/upload-artifact@v4
        with:
          name: built-${{ matrix.variant }}
          path: dist

  bench:
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      VARIANT: ${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ env.PYTHON }}
      - run: pip install "$SIMDWHEEL"
      - uses: actions/download-artifact@v4
        with:
          pattern: built-*
          merge-multiple: true
          path: dist
      - run: simdwheel bench --variant "$VARIANT"
        continue-on-error: true
      - uses: actions/upload-artifact@v4
        with:
          name: measured-${{ matrix.variant }}
          path: dist/${{ matrix.project }}/${{ matrix.variant }}

  gate:
    needs: [build, bench]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ env.PYTHON }}
      - run: pip install "$SIMDWHEEL"
      - uses: actions/download-artifact@v4
        with:
          path: release/evidence
      - run: simdwheel gate release/evidence --index release/index
      - if: ${{ !cancelled() }}
        run: simdwheel report release/evidence --format html > release/report.html
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: release
          path: release
