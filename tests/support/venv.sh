# Sourced from the repository's root. Sets $target, and puts the tests' Python tools on PATH,
# installing them the first time and whenever the requirements change.

target=${CARGO_TARGET_DIR:-target}
mkdir -p "$target"
target=$(cd "$target" && pwd)
venv=$target/venv

# A venv cannot be moved, so its path is part of what must still match.
wanted=$(echo "$venv" && python3 --version && cat tests/requirements.txt)
if [[ ! -f $venv/installed || $(<"$venv/installed") != "$wanted" ]]; then
    python3 -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "the tests need Python 3.11 or later")'
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
    echo "$wanted" >"$venv/installed"
fi
export PATH=$venv/bin:$PATH
