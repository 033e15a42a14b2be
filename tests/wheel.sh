#!/usr/bin/env bash
# Runs the operator tests on one wheel, in a new environment for each SOURCE-PYTHON-TORCH.
#   tests/wheel.sh dist/vis4d_ops-*.whl conda-3.10-2.4 pypi-3.13-newest
set -euo pipefail

wheel=$(realpath "$1")
shift
prefix=$(mktemp -d)/environment
trap 'rm -rf "$(dirname "$prefix")"' EXIT
# Away from the checkout's own vis4d_ops.
cd "$(dirname "$0")/python"

create() {
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge pip "$@"
}

install() {
    "$prefix/bin/python" -m pip install --quiet --no-compile "$@"
}

for combination in "$@"; do
    echo "== $combination"
    IFS=- read -r source python torch <<<"$combination"
    case $source-$torch in
    conda-newest) create "python=$python" 'pytorch=*=cpu*' torchvision ;;
    conda-*) create "python=$python" "pytorch=$torch.*=cpu*" torchvision ;;
    pypi-newest) create "python=$python" && install torch torchvision ;;
    pypi-*) create "python=$python" && install "torch==$torch.*" torchvision ;;
    *) echo "$combination must start with conda- or pypi-" >&2 && exit 2 ;;
    esac
    install "$wheel" pytest pytest-xdist mpmath

    # Where the extension should load, falling back is a failure.
    demand=$("$prefix/bin/python" -c 'import torch; print("1" * (torch.__version__ >= "2.10"))')
    export VIS4D_OPS_LIBTORCH=$demand
    "$prefix/bin/vis4d-ops" info
    "$prefix/bin/pytest" --quiet -r f -p no:cacheprovider -n auto --dist worksteal -m 'not once'
done
