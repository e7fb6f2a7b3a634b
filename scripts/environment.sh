# Sourced by the other scripts: keeps .venv in step with the lists under scripts/locks.
root=$(cd "$(dirname "$0")/.." && pwd)
venv="$root/.venv"

find_python() {
    for python in python3 python3.14 python3.13 python3.12 python3.11; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    echo "error: rig needs Python 3.11 or later on PATH." >&2
    exit 1
}

install() {
    lock="$root/scripts/locks/$1.txt"
    cmp -s "$lock" "$venv/$1.installed" && return
    echo "Installing rig's dependencies into $venv" >&2
    if [ ! -x "$venv/bin/uv" ]; then
        find_python
        "$python" -m venv "$venv" >&2
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --require-hashes \
            -r "$root/scripts/locks/uv.txt" >&2
    fi
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --compile-bytecode --require-hashes -r "$lock" >&2
    "$venv/bin/python" -c 'import site, sys; print(sys.argv[1], file=open(site.getsitepackages()[0] + "/rig.pth", "w"))' "$root"
    cp "$lock" "$venv/$1.installed"
}
