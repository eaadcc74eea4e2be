import { mkdir, readFile, readdir, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect } from '@jest/globals';
import { execaNode } from 'execa';
import ts from 'typescript';
import { pollUntil } from '../../../lib/base/poll.js';
import type { Cluster } from '../../../lib/greengage/cluster/cluster.js';
import type { Resize } from '../../../lib/greengage/cluster/redistribution.js';

export interface Kill {
  readonly target: 'process' | 'session' | 'statement' | 'lock holder';
  /** A pattern for the statement. */
  readonly at: string;
  /** Counts only statements that follow the request for the catalog lock. */
  readonly underLock?: boolean;
  /** How long after the statement is sent. Default: just before. */
  readonly delayMs?: number;
  readonly table?: { database: string; oid: number; resize: Resize };
  readonly removeDownTo?: number;
}

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));
const VICTIM = 'test/cluster/support/victim.ts';

/** Compiles the sources under test, so that the child never runs a stale build. Returns how to run one kill. */
export async function prepareKills(cluster: Cluster): Promise<(kill: Kill) => Promise<void>> {
  const folder = join(cluster.workDir, 'victim');
  const compiled = (source: string) => join(folder, source.replace(/\.ts$/, '.js'));
  const library = (await readdir(join(ROOT, 'lib'), { recursive: true })).filter((file) => file.endsWith('.ts'));
  const compilerOptions = { module: ts.ModuleKind.ESNext, target: ts.ScriptTarget.ES2023 };
  for (const source of [VICTIM, ...library.map((file) => join('lib', file))]) {
    await mkdir(dirname(compiled(source)), { recursive: true });
    const { outputText } = ts.transpileModule(await readFile(join(ROOT, source), 'utf8'), { compilerOptions });
    await writeFile(compiled(source), outputText);
  }
  await writeFile(join(folder, 'package.json'), '{ "type": "module" }');
  await symlink(join(ROOT, 'node_modules'), join(folder, 'node_modules'));

  return async (kill) => {
    const { stdout, stderr } = await execaNode(compiled(VICTIM), [JSON.stringify(kill)], {
      reject: false,
      nodeOptions: [],
    });
    expect(stdout || stderr).toBe('struck');
    const left = `SELECT 1 FROM pg_stat_activity WHERE application_name = 'ggflow victim'`;
    const gone = async () => (await cluster.session.query(left)).length === 0;
    expect(await pollUntil(gone, { timeoutMs: 60_000, intervalMs: 100 })).toBe(true);
  };
}
