// What users of the warehouse notice of each stage, in words for a change ticket.
import { movesOf, type Stage } from '../model/plan.js';
import type { Method } from './estimate.js';

const TABLES = {
  online:
    'Reading goes on. Writers of a table or partition wait while it moves, and queries on a table are slower until it has moved.',
  locked:
    'Each table is locked against reading and writing while it moves, and moves only when its database has no other query.',
};

const MOVES = {
  staged:
    'Disks and the network are busier. As each copy takes over, commits pause for about a second, and its segment has no mirror for a few.',
  gprecoverseg: 'Disks and the network are busier. Each segment has no mirror for as long as its copy takes.',
};

const RECONNECT = 'Sessions that have had a temp table must reconnect.';

export function effectOf(stage: Stage, { tableMethod, moveMethod }: Method): string {
  switch (stage.kind) {
    case 'tables':
      return TABLES[tableMethod];
    case 'add':
      return `DDL and temp tables fail until the catalog is copied. ORCA gives way to the Postgres planner. ${RECONNECT}`;
    case 'remove':
      return `DDL fails for a moment, and new transactions wait up to 1.5 s. ${RECONNECT}`;
    case 'moves':
      return movesOf([stage]).some(({ rebuild }) => rebuild)
        ? 'Disks and the network are busier. These segments have no mirror until their copies are in sync.'
        : MOVES[moveMethod];
    case 'swaps':
      return 'Running queries and open transactions fail, and new ones until the mirrors are promoted. Those segments then have no mirror until the old primaries are back.';
  }
}
