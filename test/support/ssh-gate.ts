import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';

/**
 * On a real cluster, this ssh goes first on the worker's PATH. It refuses a host while the folder has a file
 * `lost-HOST`, and notes each try in that file.
 */
export async function installSshGate(folder) {
  const { stdout: ssh } = await execa('sh', ['-c', 'command -v ssh']);
  const gate = `#!/bin/sh
for word; do
  [ -e "${folder}/lost-$word" ] || continue
  echo "$*" >>"${folder}/lost-$word"
  echo "ssh: connect to host $word: No route to host" >&2
  exit 255
done
exec ${ssh} "$@"
`;
  await writeFile(join(folder, 'ssh'), gate, { mode: 0o755 });
}
