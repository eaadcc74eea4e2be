// Which tables a maintenance is for, and which steps each of them can take.
import { Refusal, messageOf } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import {
  formatTableName,
  parseNamespace,
  parseTableName,
  type Catalog,
  type Namespace,
} from '../../iceberg/catalog/catalog.js';
import { listCatalog, listNamespace } from '../../iceberg/catalog/listing.js';
import { listMetadata } from '../../iceberg/catalog/metadata-folder.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { NoSuchTable } from '../../iceberg/format/errors.js';
import { metadataFolder, refuseEncrypted } from '../../iceberg/format/metadata.js';
import {
  allowsDeletion,
  placeTables,
  requireSoleOwner,
  sharedLocation,
  sharersOf,
} from '../../iceberg/maintain/ownership.js';
import { NOTHING_IN_USE, planExpiry } from '../../iceberg/maintain/retention.js';
import { chooseSnapshot } from '../../iceberg/scan/view.js';
import { requireWritable } from '../insert/writable.js';
import { requireBranch } from '../once/commit-once.js';
import type { Maintenance, MaintenanceStep } from './request.js';

export interface ListedTable {
  readonly table: string;
  /** Names the other tables of the catalog that have files in its location, if any do. */
  readonly sharers?: string;
}

export interface TablePage {
  readonly tables: readonly ListedTable[];
  readonly isNamespace: boolean;
  readonly hasMore: boolean;
}

const PAGE = 500;

const deletesFiles = (step: MaintenanceStep): boolean => step === 'expire' || step === 'removeOrphans';

/** Undefined if `target` is a table. A name of several parts may be either, and the table comes first. */
async function namespaceOf(catalog: Catalog, target: string): Promise<Namespace | undefined> {
  const namespace = parseNamespace(target);
  if (namespace.length === 1) return namespace;
  try {
    await catalog.loadTable(parseTableName(target));
    return undefined;
  } catch (error) {
    const isNamespace =
      error instanceof NoSuchTable &&
      (await listCatalog(catalog, namespace).catch(() => [])).some(({ tables }) => tables.length > 0);
    if (!isNamespace) throw error;
    return namespace;
  }
}

/** The tables whose names come after `after`. */
export function listTablePage(
  choice: CatalogChoice,
  target: string,
  steps: readonly MaintenanceStep[],
  after = '',
): Promise<TablePage> {
  return withCatalog(choice, async (catalog) => {
    const namespace = await namespaceOf(catalog, target);
    const all = namespace
      ? (await listNamespace(catalog, namespace)).flatMap(({ tables }) => tables)
      : [parseTableName(target)];
    const names = all
      .map(formatTableName)
      .filter((name) => name > after)
      .sort();
    const placed = steps.some(deletesFiles) ? await placeTables(catalog) : [];
    const tables = names
      .slice(0, PAGE)
      .map((table) => ({ table, sharers: listOf(sharersOf(placed, table), 3) || undefined }));
    return { tables, isNamespace: namespace !== undefined, hasMore: names.length > PAGE };
  });
}

export interface TableCheck {
  readonly steps: readonly MaintenanceStep[];
  readonly warnings: readonly string[];
}

/** Leaves out the steps that the table's owner has ruled out, and refuses whatever can be known to fail. */
export function checkTable(maintenance: Maintenance, sharers?: string): Promise<TableCheck> {
  const { table: label, branch, forceParquet } = maintenance;
  const warnings: string[] = [];
  let { steps } = maintenance;
  function leaveOut(isRuledOut: (step: MaintenanceStep) => boolean, warning: string): void {
    if (steps.some(isRuledOut)) warnings.push(warning);
    steps = steps.filter((step) => !isRuledOut(step));
  }

  return withCatalog(maintenance, async (catalog) => {
    const { metadata, storage } = await catalog.loadTable(parseTableName(label));
    refuseEncrypted(label, metadata);
    if (branch !== undefined) {
      chooseSnapshot(metadata, { ref: branch });
      requireBranch(metadata, branch);
    }
    if (metadata['format-version'] > 2)
      leaveOut(
        (step) => !deletesFiles(step),
        `${label} has format version 3, so its files and manifests are not rewritten.`,
      );
    try {
      requireWritable(label, metadata, forceParquet);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      leaveOut((step) => step === 'compact', `${messageOf(error)} It is not compacted.`);
    }
    if (!allowsDeletion(metadata))
      leaveOut(deletesFiles, `${label} has gc.enabled=false, so no snapshot expires and no file is deleted.`);
    if (steps.includes('expire')) planExpiry(metadata, maintenance, NOTHING_IN_USE, Date.now());
    if (steps.some(deletesFiles)) {
      if (sharers) throw sharedLocation(metadata.location, sharers);
      const listed = (await listMetadata(storage, metadataFolder(metadata))).map(({ location }) => location);
      await requireSoleOwner(await catalog.loadTable(parseTableName(label)), listed);
    }
    return { steps, warnings };
  });
}
