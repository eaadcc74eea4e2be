import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));

/** One PyIceberg process for many questions, since it takes seconds to start. See witness.py. */
export function startWitness(properties = {}) {
  const child = execa(
    process.env.PYICEBERG_PYTHON ?? path('../../../.tools/pyiceberg/bin/python'),
    [path('./witness.py')],
    {
      // A cluster's environment script points these at the server's own Python.
      env: { PYTHONPATH: undefined, PYTHONHOME: undefined, LD_LIBRARY_PATH: undefined },
      buffer: { stdout: false },
      reject: false,
    },
  );
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  async function send(...request) {
    child.stdin.write(`${JSON.stringify(request)}\n`);
    const line = await lines.next();
    const { value, error } = line.done ? { error: (await child).message } : JSON.parse(line.value);
    if (error) throw new Error(error);
    return value;
  }
  return {
    ask: (question, table, ...args) => send(question, table.metadataLocation, properties, ...args),
    append: (catalog, name, batches) => send('append', null, { ...properties, ...catalog }, name, batches),
    stop: () => (child.kill('SIGKILL'), child),
  };
}
