# Sourced by the entry points. Sets $root to the checkout and defines use_environment.

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)

# Prints the path of $PYTHON or, when that is unset, of the first interpreter that is new enough.
find_python() {
    local candidate candidates=(python3 python3.14 python3.13 python3.12 python3.11 python)
    local probe='import sys; sys.exit(1) if sys.version_info < (3, 11) else print(sys.executable)'
    if [[ -n ${PYTHON:-} ]]; then
        candidates=("$PYTHON")
    fi
    for candidate in "${candidates[@]}"; do
        "$candidate" -c "$probe" 2>/dev/null && return
    done
    echo "dboost needs Python 3.11 or newer (tried: ${candidates[*]}). Set PYTHON to its path." >&2
    return 1
}

# Makes the environment $1, unless it exists for this checkout and for the $PYTHON that is asked for.
create_environment() {
    local venv=$1 python
    if [[ -x $venv/bin/python && $(cat "$venv/checkout" 2>/dev/null) == "$root" ]]; then
        [[ -z ${PYTHON:-} || $(cat "$venv/interpreter") == "$(find_python 2>/dev/null)" ]] && return
    fi
    python=$(find_python) || return
    echo "Creating $venv" >&2
    if ! "$python" -m venv --clear "$venv" >&2; then
        echo "$python could not make a virtual environment. On Debian, install python3-venv." >&2
        return 1
    fi
    echo "$python" >"$venv/interpreter"
    echo "$root" >"$venv/checkout"
}

# Installs the checkout into the environment $1 with the extra $2, unless pyproject.toml is unchanged.
install_extra() {
    local venv=$1 extra=$2
    local installed=$venv/installed-$extra.toml
    cmp -s "$root/pyproject.toml" "$installed" && return
    echo "Installing dboost[$extra]" >&2
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "${root}[$extra]" >&2 || return
    cp "$root/pyproject.toml" "$installed"
}

# use_environment NAME [EXTRA]: puts .venv-NAME first on the PATH, with EXTRA (by default NAME) installed.
use_environment() {
    local venv=$root/.venv-$1
    create_environment "$venv"
    install_extra "$venv" "${2:-$1}"
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}
