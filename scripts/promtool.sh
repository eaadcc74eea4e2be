#!/usr/bin/env bash
# Makes sure of promtool, which checks the alert rules: from PATH, else out of Debian's package. It needs no root.
set -euo pipefail
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$PATH:$tools/bin

promtool --version >/dev/null 2>&1 && exit 0
if ! type -P apt-get >/dev/null; then
  echo "Put promtool on PATH. It comes with Prometheus." >&2
  exit 1
fi
echo "Unpacking promtool from Debian's package into $tools" >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$tools/bin"
cd "$work"
apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
# Up to Debian 12 it is part of the server's package.
"${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus
dpkg -x ./*.deb unpacked
mv unpacked/usr/bin/promtool "$tools/bin/"
