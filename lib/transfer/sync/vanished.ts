// Mirrors whose source is no longer in its schema. They are kept unless a person asks otherwise.
import { messageOf } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { parseTableName, type Catalog } from '../../iceberg/catalog/catalog.js';
import { refuseUnsettled } from '../../iceberg/maintain/retire.js';
import { readNotes, saveMirrors } from '../../ledger/sync.js';
import type { Session } from '../../postgres/session.js';
import { tableIdentity } from '../once/commit-once.js';
import { notesOf, stopsTable, type SyncJob, type SyncScope } from './job.js';
import { isIncluded, type Look } from './look.js';
import { loadIfThere, targetNameOf } from './target.js';

export interface Vanished {
  readonly table: string;
  readonly identity: string;
}

export function findVanished(scope: SyncScope, { sources, mirrors }: Look): Vanished[] {
  const { choice } = scope;
  const names = new Set(sources.map(({ name }) => name));
  return [...mirrors].flatMap(([identity, { table, source }]) => {
    const wasOurs = 'schema' in choice && source.schema === choice.schema && table === targetNameOf(scope, source);
    return wasOurs && isIncluded(scope, source.name) && !names.has(source.name) ? { table, identity } : [];
  });
}

/** The ledger may also know a table of the same name in another catalog, or one that a person has dropped. */
export async function stillThere(catalog: Catalog, vanished: readonly Vanished[]): Promise<Vanished[]> {
  const found = [];
  for (const each of vanished) {
    const metadata = await loadIfThere(catalog, each.table).catch((error: unknown) => {
      if (!stopsTable(error)) throw error;
    });
    if (metadata && tableIdentity(metadata) === each.identity) found.push(each);
  }
  return found;
}

export const keptWarning = (kept: readonly Vanished[]): string =>
  `The source no longer has ${listOf(kept.map(({ table }) => table))}. Such a table is kept as it was, unless --drop-tables is given.`;

/** Returns the tables that it has taken out of the catalog. Their files stay. */
export async function retireVanished(
  catalog: Catalog,
  ledger: Session,
  job: SyncJob,
  round: number,
  warn: (warning: string) => void,
): Promise<string[]> {
  const [noted = []] = (await readNotes<Vanished[]>(ledger, notesOf(job), `vanished/${round}/`)).values();
  const vanished = await stillThere(catalog, noted);
  if (vanished.length > 0 && !job.dropTables) warn(keptWarning(vanished));
  const dropped = [];
  const kept = [];
  for (const { table, identity } of job.dropTables ? vanished : []) {
    const name = parseTableName(table);
    try {
      await refuseUnsettled(name, await catalog.loadTable(name));
      await catalog.dropTable(name);
      await saveMirrors(ledger, job.database, new Map([[identity, undefined]]));
      dropped.push(table);
    } catch (error) {
      if (!stopsTable(error)) throw error;
      kept.push({ table, reason: messageOf(error) });
    }
  }
  if (kept.length > 0)
    warn(`"ggflow iceberg drop" is needed for ${listOf(kept.map(({ table }) => table))}, and says: ${kept[0]!.reason}`);
  return dropped;
}
