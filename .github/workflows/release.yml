# Builds each variant in a job of its own, and ends with the files to upload.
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
      TARGET: ${{ matrix.python }}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: recursive
      - uses: actions/setup-python@v5
        with:
          # The last one runs simdwheel.
          python-version: |
            ${{ matrix.python }}
            ${{ env.PYTHON }}
      - run: pip install "$SIMDWHEEL"
      # The gate has the last word, as it knows the waivers.
      - run: simdwheel build "$VARIANT" ${TARGET:+--python "$TARGET"} --no-bench
        continue-on-error: true
      - uses: actions/upload-artifact@v4
        with:
          name: built-${{ matrix.variant }}-${{ matrix.python }}
          path: dist

  release:
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            ${{ join(fromJSON(needs.plan.outputs.matrix).include.*.python, fromJSON('"\n"')) }}
            ${{ env.PYTHON }}
      - run: sudo apt-get update && sudo apt-get install -y qemu-user
      - run: pip install "$SIMDWHEEL"
      - uses: actions/download-artifact@v4
        with:
          pattern: built-*
          merge-multiple: true
          path: dist
      - run: simdwheel release --built
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist
      # Only a release that passed, under a policy with `publish`, has these. Give them to twine.
      - uses: actions/upload-artifact@v4
        with:
          name: upload
          path: dist/publish
