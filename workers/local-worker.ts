// The worker that a command starts beside the local Temporal server.
import type { ClusterHome } from './home.js';
import { runningService } from './temporal.js';
import { runWorker } from './worker.js';

const home = JSON.parse(process.env.GGFLOW_CLUSTER_HOME ?? '') as ClusterHome;
try {
  const service = await runningService(home);
  if (!service) throw new Error('The local Temporal server is not running.');
  await runWorker({ service, home, servesData: true, metrics: process.env.GGFLOW_METRICS });
} catch (error) {
  console.error(error);
  process.exit(1);
}
process.exit(0);
