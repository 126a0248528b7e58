# shellcheck shell=bash
# The Python environment of the tests and linters. Source it from the repository's root.

source .ci/tools.sh

# Puts a Python with PyTorch and python/requirements-dev.txt first on PATH.
# It is made in .tools/python, unless CROUPIER_TEST_PYTHON names another folder to use.
need_python() {
    local home=${CROUPIER_TEST_PYTHON:-$tools/python} wanted=python/requirements-dev.txt
    if [[ ! -e $home/installed.txt ]]; then
        echo "Fetching Python and PyTorch" >&2
        python_with_torch "$home" >&2 && touch "$home/installed.txt" || return
    fi
    if ! cmp -s "$wanted" "$home/installed.txt"; then
        "$home/bin/python" -m pip install --quiet --requirement "$wanted" >&2 || return
        cp "$wanted" "$home/installed.txt"
    fi
    PATH=$home/bin:$PATH
}

# Makes `import croupier` find this checkout, with the binding from the workspace's debug build.
# Call it before need_python: PyO3 is rebuilt whenever the Python on PATH changes.
build_binding() {
    local built=${CARGO_TARGET_DIR:-$PWD/target}/debug/libcroupier_python
    # An example brings in the tests' dependencies, so their build of the libraries is reused.
    cargo build --locked --workspace --lib --bins --example trainer || return
    [[ -e $built.dylib ]] && built+=.dylib || built+=.so
    install "$built" python/croupier/_native.abi3.so || return
    export PYTHONPATH=$PWD/python${PYTHONPATH:+:$PYTHONPATH}
}

# conda-forge has a build for CPUs alone. PyPI's brings gigabytes of CUDA with it on Linux.
python_with_torch() {
    from_conda_forge pytorch-cpu "$1" python=3.12 pip && return
    python3 -m venv "$1" && "$1/bin/python" -m pip install --quiet torch
}
