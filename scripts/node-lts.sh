#!/usr/bin/env bash
# Installs Node's current LTS release from conda-forge into .tools.
set -euo pipefail
home=$(cd "$(dirname "$0")/.." && pwd)/.tools/node-lts
major=26

[[ $("$home/bin/node" --version 2>/dev/null) == v$major.* ]] && exit 0
installer=$(type -P micromamba mamba conda | head -n 1) || true
if [[ -z $installer ]]; then
  echo "Node $major comes from conda-forge. Put micromamba, mamba or conda on PATH." >&2
  exit 1
fi
echo "Installing Node $major from conda-forge into .tools" >&2
rm -rf "$home"
"$installer" create -y -q -p "$home" --override-channels -c conda-forge "nodejs=$major" >/dev/null
