// A dry run. Each step is judged on the table as it is, and not as the steps before would leave it.
import { bytesIn } from '../../iceberg/maintain/groups.js';
import { checkHealth } from '../../iceberg/maintain/health.js';
import { loadMaintained } from './compaction.js';
import { previewExpiry } from './expiry.js';
import { removeOrphans } from './orphans.js';
import type { Maintainer, Maintenance, StepResult } from './request.js';

async function previewRewrites({ signal }: Maintainer, maintenance: Maintenance): Promise<StepResult> {
  const { steps } = maintenance;
  const health = await checkHealth(await loadMaintained(maintenance), { ...maintenance, signal });
  const files = health.groups.flat();
  const compaction = {
    compactedFiles: files.length,
    compactedBytes: bytesIn(files) + bytesIn(health.droppableDeletes),
    droppedDeleteFiles: health.droppableDeletes.length,
  };
  const manifests = { rewrittenManifests: health.untidyManifests.length };
  return {
    tally: { ...(steps.includes('compact') && compaction), ...(steps.includes('rewriteManifests') && manifests) },
    warnings: [],
  };
}

export async function previewMaintenance(maintainer: Maintainer, maintenance: Maintenance): Promise<StepResult[]> {
  const { steps } = maintenance;
  const results: StepResult[] = [];
  if (steps.includes('compact') || steps.includes('rewriteManifests'))
    results.push(await previewRewrites(maintainer, maintenance));
  if (steps.includes('expire')) results.push(...(await previewExpiry(maintainer, maintenance)));
  if (steps.includes('removeOrphans')) results.push(await removeOrphans(maintainer, maintenance, true));
  return results;
}
