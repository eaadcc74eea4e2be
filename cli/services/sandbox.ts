import { existsSync } from 'node:fs';
import { mkdir, readdir, readlink, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { Refusal } from '../../lib/base/errors.js';
import { ggflowHome } from '../../lib/base/programs.js';
import { shellQuote } from '../../lib/base/shell.js';
import { readTopologyFile } from '../../lib/greengage/planning/input-files.js';
import { parseHostList } from '../../lib/topology/files/lists.js';
import { startIceberg } from '../../sandbox/iceberg.js';
import { ARTICLE_LAYOUT } from '../../sandbox/layout.js';
import { createSandbox, destroySandbox } from '../../sandbox/lifecycle.js';
import { descriptionFile, enterSandbox, environmentOf, loadSandbox, type Sandbox } from '../../sandbox/sandbox.js';
import { clusterHome } from '../../workers/home.js';
import { ensureService, stopLocalService } from '../../workers/temporal.js';
import { printJson } from '../shared/exit.js';

/** Lets `sandbox down` find the sandbox from a terminal that never loaded its environment. */
const pointer = (): string => join(ggflowHome(), 'sandbox');

async function remembered(): Promise<string | undefined> {
  const folder = await readlink(pointer()).catch(() => undefined);
  return folder && existsSync(descriptionFile(folder)) ? folder : undefined;
}

async function takeDown(sandbox: Sandbox): Promise<void> {
  const clusters = join(sandbox.folder, 'clusters');
  for (const identity of await readdir(clusters).catch(() => []))
    await stopLocalService({ identity, folder: join(clusters, identity) });
  if ((await remembered()) === sandbox.folder) await rm(pointer());
  await destroySandbox(sandbox);
}

export async function sandboxUp(flags: {
  topology?: string;
  spareHosts?: string;
  json?: boolean;
  iceberg: boolean;
}): Promise<void> {
  const running = await remembered();
  if (running) throw new Refusal(`A sandbox exists in ${running}. Remove it with "ggflow sandbox down".`);
  const layout = flags.topology ? await readTopologyFile(flags.topology) : ARTICLE_LAYOUT;
  for (const name of Object.keys(process.env)) if (name.startsWith('PG')) delete process.env[name];
  const sandbox = await createSandbox(layout, flags.spareHosts ? parseHostList(flags.spareHosts, '--spare-hosts') : []);
  try {
    await mkdir(ggflowHome(), { recursive: true, mode: 0o700 });
    await rm(pointer(), { force: true });
    await symlink(sandbox.folder, pointer());
    enterSandbox(sandbox);
    const iceberg = flags.iceberg ? await startIceberg(sandbox) : {};
    Object.assign(process.env, iceberg);
    const { connectionOptions, namespace, webUi } = await ensureService(await clusterHome(), true);
    const environment = {
      ...environmentOf(sandbox),
      ...iceberg,
      TEMPORAL_ADDRESS: connectionOptions.address!,
      TEMPORAL_NAMESPACE: namespace,
    };
    if (flags.json) printJson(environment);
    else for (const [name, value] of Object.entries(environment)) console.log(`export ${name}=${shellQuote(value)}`);
    console.error(
      `The sandbox is up, with Temporal's web UI at ${webUi}. Only a shell that has these variables talks to it.`,
    );
  } catch (error) {
    await takeDown(sandbox);
    throw error;
  }
}

export async function sandboxDown(): Promise<void> {
  const folder = process.env.GGFLOW_SANDBOX || (await remembered());
  if (!folder || !existsSync(descriptionFile(folder))) return console.error('No sandbox is running.');
  await takeDown(loadSandbox(folder));
  console.error('The sandbox is gone.');
}
