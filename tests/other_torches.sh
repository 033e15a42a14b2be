#!/usr/bin/env bash
# Runs the Python tests on one wheel or built checkout, in a new environment for each
# SOURCE-PYTHON-TORCH. TESTS picks them by their markers.
#   tests/other_torches.sh dist/vis4d_ops-*.whl conda-3.10-2.4 pypi-3.13-newest
set -euo pipefail

package=$(realpath "$1")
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
    install pytest pytest-xdist mpmath
    if [ -d "$package" ]; then
        export PYTHONPATH=$package
    else
        install "$package"
    fi

    # Where the extension should load, falling back is a failure.
    demand=$("$prefix/bin/python" -c 'import torch; print("1" * (torch.__version__ >= "2.10"))')
    export VIS4D_OPS_LIBTORCH=$demand
    "$prefix/bin/python" -m vis4d_ops info
    "$prefix/bin/pytest" --quiet -r f -p no:cacheprovider -n auto --dist worksteal -m "${TESTS:-not once}"
done
