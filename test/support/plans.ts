import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { formatPlanFile } from '../../lib/topology/files/plan-file.js';
import { pairsOf } from '../../lib/topology/model/layout.js';
import { applyStages, movesOf } from '../../lib/topology/model/plan.js';
import { locationOf } from '../../lib/topology/model/topology.js';

/**
 * Writes a plan file that no planner would make, and returns its path. Each stage is
 * `{ move: { content: 'host' or 'host:datadir' } }` or `{ swap: [content] }`.
 */
export async function writePlan(rig, ...outline) {
  const before = await rig.topology();
  const stages = [];
  for (const { move, swap } of outline) {
    const pairs = pairsOf(applyStages(before, stages));
    const round = stages.filter(({ kind }) => kind === 'swaps').length + 1;
    const moveOf = ([content, place]) => {
      const [host, datadir = `/data1/mirror/gpseg${content}`] = place.split(':');
      const { mirror } = pairs[content];
      const to = { host, address: host, port: 8000 + mirror.dbid, datadir };
      return { content: mirror.content, dbid: mirror.dbid, from: locationOf(mirror), to };
    };
    const swapOf = (content) => ({ content, promote: pairs[content].mirror.dbid, demote: pairs[content].primary.dbid });
    stages.push(
      move
        ? { kind: 'moves', moves: Object.entries(move).map(moveOf) }
        : { kind: 'swaps', round, swaps: swap.map(swapOf) },
    );
  }
  const plan = {
    target: {},
    before,
    stages,
    optimal: true,
    lowerBound: movesOf(stages).length,
    cluster: rig.identity,
    warnings: [],
  };
  const file = join(rig.folder, 'outline.json');
  await writeFile(file, formatPlanFile(plan));
  return { file, moves: movesOf(stages), after: applyStages(before, stages) };
}
