import { Option, type Command } from 'commander';
import { Refusal } from '../../lib/base/errors.js';
import { clusterHome, lastKnownHome } from '../../workers/home.js';
import { configuredService, ensureService, stopLocalService } from '../../workers/temporal.js';
import { DATA_TASK_QUEUE, TASK_QUEUE } from '../../workflows/rebalance/contracts.js';
import { example } from '../shared/exit.js';

async function serve({ queue, metrics }: { queue?: string; metrics?: string }): Promise<void> {
  if (metrics && !/^(\d+(\.\d+){3}|\[[\da-f:]+\]):\d+$/i.test(metrics))
    throw new Refusal(`--metrics is "${metrics}". Give an IP address and a port, as in 127.0.0.1:9464.`);
  const home = queue === DATA_TASK_QUEUE ? undefined : await clusterHome();
  const service = configuredService() ?? (await ensureService(home ?? (await clusterHome()), false));
  // The worker's native code is slow to load, and no other command needs it.
  const { runWorker } = await import('../../workers/worker.js');
  await runWorker({ service, home, servesData: queue !== TASK_QUEUE, metrics });
}

export function addServiceCommands(program: Command): void {
  program
    .command('worker')
    .description(
      "Run a worker in the foreground. The ggflow queue's worker belongs on the coordinator, as the cluster's owner.",
    )
    .addOption(new Option('--queue <name>', 'serve only this queue').choices([TASK_QUEUE, DATA_TASK_QUEUE]))
    .addOption(new Option('--metrics <ip:port>', 'expose Prometheus metrics at /metrics').env('GGFLOW_METRICS'))
    .addHelpText('after', example('TEMPORAL_ADDRESS=127.0.0.1:7233 ggflow worker --metrics 127.0.0.1:9464'))
    .action(serve);

  program
    .command('stop')
    .description(
      "Stop this cluster's local Temporal server and worker. Pause first: a step cut short waits for the next command.",
    )
    .addHelpText('after', example('ggflow stop'))
    .action(async () => {
      const wasRunning = await stopLocalService(await lastKnownHome());
      console.log(
        wasRunning ? 'Stopped the local Temporal server and worker.' : 'No local Temporal server or worker is running.',
      );
    });
}
