#!/usr/bin/env bash
# Installs PyIceberg, the independent reader and writer that tests and benchmarks compare with, into .tools.
set -euo pipefail
home=$(cd "$(dirname "$0")/.." && pwd)/.tools/pyiceberg
packages=('pyiceberg[pyarrow,sql-postgres,pyiceberg-core]==0.12.0' pytz)

[[ $(cat "$home/installed" 2>/dev/null) == "${packages[*]}" ]] && exit 0
echo "Installing PyIceberg from PyPI into .tools" >&2
if ! { python3 -m venv "$home" && "$home/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"; }; then
  echo "Could not install PyIceberg. The tests need Python 3.10 or later, with its venv module, as python3." >&2
  exit 1
fi
echo "${packages[*]}" >"$home/installed"
