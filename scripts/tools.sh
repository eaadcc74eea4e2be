#!/usr/bin/env bash
# Makes sure of Temporal's CLI, a PostgreSQL server and MinIO: from PATH if suitable, else from conda-forge.
# Usage: tools.sh [FOLDER [temporal]]
set -euo pipefail
tools=${1:-$(cd "$(dirname "$0")/.." && pwd)/.tools}
only=${2:-}
PATH=$PATH:$tools/bin
# A cluster's environment script sets these for its own programs, and they break others.
unset LD_LIBRARY_PATH PYTHONHOME PYTHONPATH OPENSSL_CONF

has_temporal() { temporal server start-dev --help >/dev/null 2>&1; }

has_minio() { [[ $only ]] || minio --version >/dev/null 2>&1; }

# The same search as findPostgres in sandbox/postgres.ts.
has_postgres() {
  [[ $only ]] && return
  local folders bin share
  IFS=: read -ra folders <<<"$PATH"
  for bin in "${folders[@]}" /usr/lib/postgresql/*/bin /usr/pgsql-*/bin; do
    [[ $("$bin/postgres" --version 2>/dev/null) =~ \(PostgreSQL\)\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 14)) || continue
    share=$("$bin/pg_config" --sharedir 2>/dev/null) || continue
    [[ -f $share/extension/postgres_fdw.control && -f $share/extension/dblink.control ]] && return
  done
  return 1
}

missing=()
has_temporal || missing+=(temporalio-cli)
has_postgres || missing+=(postgresql)
has_minio || missing+=(minio-server)
((${#missing[@]})) || exit 0

give_up() {
  echo "Could not install ${missing[*]} (see $log). Put Temporal's CLI, MinIO and PostgreSQL 14 or later, with contrib, on PATH." >&2
  exit 1
}

log=$tools/install.log
mkdir -p "$tools/bin"
installer=$(type -P micromamba mamba conda | head -n 1) || true
if [[ -z $installer ]]; then
  installer=$tools/bin/micromamba
  platform=linux-$(uname -m | sed s/x86_64/64/)
  releases=https://github.com/mamba-org/micromamba-releases/releases
  curl -fsSL -o "$installer.part" "$releases/latest/download/micromamba-$platform" 2>"$log" || give_up
  chmod +x "$installer.part"
  mv "$installer.part" "$installer"
fi

for package in "${missing[@]}"; do
  echo "Installing $package from conda-forge into $tools" >&2
  rm -rf "${tools:?}/$package"
  "$installer" create -y -q -p "$tools/$package" --override-channels -c conda-forge "$package" >"$log" 2>&1 || give_up
  case $package in
    temporalio-cli) ln -sf ../temporalio-cli/bin/temporal "$tools/bin/" ;;
    minio-server) ln -sf ../minio-server/bin/minio "$tools/bin/" ;;
    postgresql) ln -sf ../postgresql/bin/{postgres,pg_config,psql} "$tools/bin/" ;;
  esac
done
has_temporal && has_postgres && has_minio || give_up
