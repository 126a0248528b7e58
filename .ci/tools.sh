# shellcheck shell=bash
# Finds the programs that tests and linters need, and fetches missing ones into .tools/.
# Source it from the repository's root.

tools=$PWD/.tools
missing=()

# need COMMAND CONDA_FORGE_PACKAGE DEBIAN_PACKAGE [system]
#
# Puts COMMAND on PATH, or adds it to `missing`. Write - for a package that does not exist.
# Debian's package is only unpacked, so that no service starts. With `system` it is installed
# instead, which needs root: that is for a program that needs its dependencies.
need() {
    local name=$1 conda=$2 debian=$3 how=${4:-unpack}
    local home=$tools/$name
    # Last on PATH, so that what comes with the program hides nothing of the user's.
    PATH=$PATH:$home/bin:$home/usr/bin
    has "$name" && return
    echo "Fetching $name" >&2
    mkdir -p "$tools"
    [[ $debian != - ]] && "debian_$how" "$debian" "$home" >&2 && has "$name" && return
    [[ $conda != - ]] && from_conda_forge "$conda" "$home" >&2 && has "$name" && return
    rm -rf "$home"
    local advice="$name: put it on PATH"
    [[ $debian == - ]] || advice+=", or run 'apt-get install $debian'"
    [[ $conda == - ]] || advice+=", or install micromamba or conda, which this script then uses"
    missing+=("$advice")
}

# Fails, and says what to install, if `need` could not fetch something.
report_missing() {
    ((${#missing[@]} == 0)) && return
    echo "These programs are missing, and could not be fetched:" >&2
    printf '  %s\n' "${missing[@]}" >&2
    return 1
}

has() {
    command -v "$1" >/dev/null
}

debian_unpack() (
    has apt-get || exit
    rm -rf "$2" && mkdir -p "$2" && cd "$2" || exit
    # Package lists of our own need no root, and are never stale.
    mkdir -p "$tools/apt/partial"
    local apt=(apt-get -qq -o "Dir::State::Lists=$tools/apt" -o "Dir::Cache=$tools/apt"
        -o "APT::Sandbox::User=$(id -un)")
    # A source that is down does not matter, unless the download then fails.
    "${apt[@]}" update 2>/dev/null
    "${apt[@]}" download "$1" && dpkg-deb --extract ./*.deb . && rm ./*.deb
)

debian_system() {
    has apt-get && ((EUID == 0)) || return
    apt-get -qq update 2>/dev/null
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "$1"
}

# from_conda_forge PACKAGE FOLDER [PACKAGE]...
from_conda_forge() {
    local conda
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        rm -rf "$2"
        "$conda" create --yes --quiet --prefix "$2" --override-channels --channel conda-forge "$1" "${@:3}"
        return
    done
    return 1
}
