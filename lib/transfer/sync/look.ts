// One look at all the tables of a sync, within one moment.
import pMap from 'p-map';
import { codeOf, messageOf } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { beginMoment, listTables, type SourceTable } from '../../greengage/staging/moment.js';
import type { Catalog } from '../../iceberg/catalog/catalog.js';
import { TABLES_AT_ONCE } from '../../iceberg/catalog/pointer.js';
import { readMirrors } from '../../ledger/sync.js';
import { USE_OWN_CONVENTIONS } from '../../postgres/own-settings.js';
import type { Session } from '../../postgres/session.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { connectSource } from '../once/login.js';
import { stopsTable, type SyncScope } from './job.js';
import type { Mirror } from './mirror.js';
import { surveyor, type Survey } from './survey.js';
import { loadIfThere, targetNameOf, type TargetContext } from './target.js';

/** `*` stands for any text, and `?` for one character. */
const matches = (name: string, pattern: string): boolean =>
  new RegExp(
    `^${pattern
      .replace(/[$()+.[\\\]^{|}]/g, '\\$&')
      .replace(/\*+/g, '.*')
      .replaceAll('?', '.')}$`,
    'su',
  ).test(name);

export type Patterns = Pick<SyncScope, 'include' | 'exclude'>;

export const isIncluded = ({ include, exclude = [] }: Patterns, name: string): boolean =>
  (include?.some((pattern) => matches(name, pattern)) ?? true) && !exclude.some((pattern) => matches(name, pattern));

export interface Look {
  readonly session: Session;
  readonly time: string;
  /** All that the sync is for, those that have stopped too. */
  readonly sources: readonly SourceTable[];
  readonly surveys: readonly Survey[];
  readonly mirrors: ReadonlyMap<string, Mirror>;
  readonly warnings: readonly string[];
  /** Runs SQL for one table. Undefined if that stops the table. */
  forTable<Result>(this: void, table: string, work: () => Promise<Result>): Promise<Result | undefined>;
}

/** A statement has failed, and taken the transaction with it. */
class MomentLost extends Error {}

interface Looking {
  readonly catalog: Catalog;
  readonly isDryRun: boolean;
  /** By table. Those that are in it are left out, and those that stop are added. */
  readonly failures: Map<string, string>;
}

/**
 * `work` runs within the moment, which is then committed. After an error in one table's SQL it all starts again without that
 * table. A savepoint for each would spare that, but thousands of subtransactions slow every session of the cluster down.
 */
export async function withLook<Result>(
  cluster: Cluster,
  scope: SyncScope,
  { catalog, isDryRun, failures }: Looking,
  work: (look: Look) => Promise<Result>,
): Promise<Result> {
  const session = await connectSource(cluster, scope.database);
  await session.execute(USE_OWN_CONVENTIONS);
  const mirrors = await readMirrors<Mirror>(cluster.session, scope.database);
  const warnings = new Set<string>();
  const warn = (warning: string): void => void warnings.add(warning);
  const context: TargetContext = { cluster, session, catalog, scope, isDryRun, mirrors, loaded: new Map(), warn };
  const list = async (): Promise<SourceTable[]> =>
    (await listTables(cluster, session, scope.choice)).filter(({ name }) => isIncluded(scope, name));

  async function forTable<Found>(table: string, step: () => Promise<Found>): Promise<Found | undefined> {
    if (failures.has(table)) return undefined;
    try {
      return await blamingUser('Reading the source failed', step);
    } catch (error) {
      if (!stopsTable(error)) throw error;
      failures.set(table, messageOf(error));
      if (codeOf(error)) throw new MomentLost();
      return undefined;
    }
  }

  async function preload(source: SourceTable): Promise<void> {
    const table = targetNameOf(scope, source);
    await forTable(table, async () => context.loaded.set(table, await loadIfThere(catalog, table)));
  }
  await pMap(await list(), preload, TABLES_AT_ONCE);
  const named = 'names' in scope.choice ? scope.choice.names : [];

  for (;;) {
    const { time, tables: sources } = await beginMoment(cluster, session, list);
    const present = new Set(sources.map(({ sql }) => sql));
    for (const name of named.filter((each) => !present.has(each)))
      failures.set(name, 'It has been dropped or renamed.');
    try {
      const survey = await surveyor(context);
      const surveys = [];
      for (const source of sources) surveys.push(await forTable(targetNameOf(scope, source), () => survey(source)));
      const found = surveys.filter((each) => each !== undefined);
      const result = await work({ session, time, sources, surveys: found, mirrors, warnings: [...warnings], forTable });
      await session.execute('COMMIT');
      return result;
    } catch (error) {
      await session.execute('ROLLBACK').catch(() => undefined);
      if (!(error instanceof MomentLost)) throw error;
    }
  }
}
