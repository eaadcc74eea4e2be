import { existsSync } from 'node:fs';
import { mkdir, readdir, readlink, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import type { Command } from 'commander';
import { Refusal } from '../../lib/base/errors.js';
import { shellQuote } from '../../lib/base/shell.js';
import { ggflowHome } from '../../lib/base/programs.js';
import { parseHostList } from '../../lib/topology/files/lists.js';
import { startIceberg } from '../../sandbox/iceberg.js';
import { ARTICLE_LAYOUT } from '../../sandbox/layout.js';
import { createSandbox, destroySandbox } from '../../sandbox/lifecycle.js';
import { descriptionFile, enterSandbox, environmentOf, loadSandbox, type Sandbox } from '../../sandbox/sandbox.js';
import { clusterHome } from '../../workers/home.js';
import { ensureService, stopLocalService } from '../../workers/temporal.js';
import { example, printJson } from '../shared/exit.js';
import { readTopologyFile } from '../rebalance/show-plan.js';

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

async function up(flags: { topology?: string; spareHosts?: string; json?: boolean; iceberg: boolean }): Promise<void> {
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

async function down(): Promise<void> {
  const folder = process.env.GGFLOW_SANDBOX || (await remembered());
  if (!folder || !existsSync(descriptionFile(folder))) return console.error('No sandbox is running.');
  await takeDown(loadSandbox(folder));
  console.error('The sandbox is gone.');
}

export function addSandboxCommands(program: Command): void {
  const sandbox = program
    .command('sandbox')
    .description('A stand-in cluster of PostgreSQL servers, to rehearse on.')
    .addHelpText('after', example('eval "$(ggflow sandbox up)"', 'ggflow sandbox down'));
  sandbox
    .command('up')
    .description(
      'Start one, with its own Temporal server, worker and Iceberg catalog, and print the environment that reaches it.',
    )
    .option('--topology <file>', 'default: nine unbalanced segments on three hosts')
    .option('--spare-hosts <hosts>', 'empty hosts to have, besides sdw1 to sdw8')
    .option('--no-iceberg', 'start no MinIO and no JDBC catalog')
    .option('--json', 'print the environment as JSON')
    .addHelpText('after', example('eval "$(ggflow sandbox up)"'))
    .action(up);
  sandbox
    .command('down')
    .description('Stop it and delete its files.')
    .addHelpText('after', example('ggflow sandbox down'))
    .action(down);
}
