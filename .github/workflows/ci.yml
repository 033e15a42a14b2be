name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # Clang fuses other multiply-adds than GCC, which the tests of equal bits would show.
        command: [.ci/run, make test-release, make test-stress, CC=clang make test-python]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for torch, which takes several gigabytes in each environment
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - if: matrix.command == '.ci/run'
        run: sudo apt-get update && sudo apt-get install -y clang libclang-rt-dev
      - run: ${{ matrix.command }}

  c:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - command: make test-neon
            packages: g++-aarch64-linux-gnu qemu-user googletest
          - command: make test-shipped
            packages: libgtest-dev
          - command: make test-races
            packages: libgtest-dev
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y ${{ matrix.packages }}
      - name: Leave ThreadSanitizer the address ranges that it needs
        run: sudo sysctl vm.mmap_rnd_bits=28
      - run: ${{ matrix.command }}

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --sdist && pipx run twine check --strict dist/*
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  # pyproject.toml says how each is built and tested. cibuildwheel runs abi3audit by itself.
  wheel:
    name: wheel on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Make room for the image with CUDA
        if: matrix.runner == 'ubuntu-24.04'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: python -m pip install --upgrade pip
      - run: python -m pip install --group release
      - run: cibuildwheel --output-dir wheelhouse
      - run: twine check --strict wheelhouse/*.whl
        shell: bash
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: wheelhouse/*.whl

  # A Space installs a wheel by its URL, and a run's artifacts have none that lasts.
  release:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: [test, c, sdist, wheel]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      # A tag that was made on the releases page has its release already.
      - name: Attach the sdist and the wheels to the tag's release
        run: |
          if gh release view "$GITHUB_REF_NAME" >/dev/null 2>&1; then
            gh release upload "$GITHUB_REF_NAME" dist/* --clobber
          else
            gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
          fi
