import { lastKnownHome } from '../../workers/home.js';
import { stopLocalService } from '../../workers/temporal.js';

export async function stopService(): Promise<void> {
  const wasRunning = await stopLocalService(await lastKnownHome());
  console.log(
    wasRunning ? 'Stopped the local Temporal server and worker.' : 'No local Temporal server or worker is running.',
  );
}
