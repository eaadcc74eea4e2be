import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { shellQuote } from '../lib/base/shell.js';
import { gphomeOf, type Sandbox } from './sandbox.js';

/** Takes Greengage's extra flags. A file `copy-rate` in the host's folder slows copies to that rate. */
const baseBackup = (real: string): string => `set -e
args=()
while (($#)); do
  case $1 in
    --target-gp-dbid) dbid=$2; shift ;;
    --force-overwrite) force=1 ;;
    -E) shift ;;
    -D) target=$2; shift ;;
    *) args+=("$1") ;;
  esac
  shift
done
[ ! -f "$ROOT/copy-rate" ] || args+=(--max-rate "$(cat "$ROOT/copy-rate")")
[ -z "$force" ] || rm -rf -- "$target"
${real} -D "$target" --no-sync --no-manifest "\${args[@]}"
chmod 700 "$target"
rm -rf -- "$target/backups" "$target/pg_log"
echo "gp_dbid=$dbid" >"$target/internal.auto.conf"`;

/** Writes the sandbox's GPHOME: the stand-in utilities, and PostgreSQL's programs behind them. */
export async function installGphome(sandbox: Sandbox, postgresBin: string): Promise<void> {
  const bin = join(gphomeOf(sandbox), 'bin');
  const real = (name: string): string => shellQuote(join(postgresBin, name));
  const standIn = (name: string): string => {
    const script = fileURLToPath(new URL(`./${name}.js`, import.meta.url));
    return `GGFLOW_SANDBOX=${shellQuote(sandbox.folder)} exec ${shellQuote(process.execPath)} ${shellQuote(script)} "$@"`;
  };
  const programs = {
    gprecoverseg: standIn('gprecoverseg'),
    gpexpand: standIn('gpexpand'),
    pg_basebackup: baseBackup(real('pg_basebackup')),
    hostname: '[ $# != 0 ] || echo "$HOST_NAME"',
    pg_ctl: `exec ${real('pg_ctl')} "$@" -o "-h $HOST_ADDRESS"`,
  };
  await mkdir(bin, { recursive: true });
  for (const [name, body] of Object.entries(programs)) {
    await writeFile(join(bin, name), `#!/usr/bin/env bash\n${body}\n`, { mode: 0o755 });
  }
  const path = `export PATH=${shellQuote(bin)}:${shellQuote(postgresBin)}:$PATH\n`;
  await writeFile(join(gphomeOf(sandbox), 'greengage_path.sh'), path);
}
