#!/usr/bin/env bash
# Builds an earlier release from this repository's history into .tools, with the packages that it had.
# Usage: release.sh VERSION COMMIT
set -euo pipefail
cd "$(dirname "$0")/.."
home=.tools/release-$1

[[ -f $home/built ]] && exit 0
echo "Building ggflow $1 into $home" >&2
[[ $(git rev-parse --is-shallow-repository) == false ]] || git fetch --quiet --unshallow
rm -rf "$home"
mkdir -p "$home"
git archive "$2" | tar -x -C "$home"
(cd "$home" && npm ci --no-audit --no-fund && touch built)
