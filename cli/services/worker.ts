import { Refusal } from '../../lib/base/errors.js';
import { clusterHome } from '../../workers/home.js';
import { configuredService, ensureService } from '../../workers/temporal.js';
import { runWorker } from '../../workers/worker.js';
import { DATA_TASK_QUEUE, TASK_QUEUE } from '../../workflows/shared/queues.js';

export async function serveQueues({ queue, metrics }: { queue?: string; metrics?: string }): Promise<void> {
  if (metrics && !/^(\d+(\.\d+){3}|\[[\da-f:]+\]):\d+$/i.test(metrics))
    throw new Refusal(`--metrics is "${metrics}". Give an IP address and a port, as in 127.0.0.1:9464.`);
  const home = queue === DATA_TASK_QUEUE ? undefined : await clusterHome();
  const service = configuredService() ?? (await ensureService(home ?? (await clusterHome()), false));
  await runWorker({ service, home, servesData: queue !== TASK_QUEUE, metrics });
}
