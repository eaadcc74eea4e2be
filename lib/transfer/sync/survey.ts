// Looks at one table within the moment, and plans its sync. Nothing is copied yet.
import { createHash, randomUUID } from 'node:crypto';
import { Refusal } from '../../base/errors.js';
import { readTopology } from '../../greengage/cluster/catalog.js';
import type { Leaf } from '../../greengage/cluster/staging.js';
import { readEvidence, readRowEvidence, readWatermark, type Watermark } from '../../greengage/staging/evidence.js';
import type { SourceTable } from '../../greengage/staging/moment.js';
import { refByName, type TableMetadata } from '../../iceberg/format/metadata.js';
import { readConstraints } from '../../postgres/relations.js';
import { queryValue } from '../../postgres/session.js';
import { resolveType, type SqlType } from '../../postgres/types.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import { tableIdentity } from '../once/commit-once.js';
import { parseUnfit, type UnfitPolicy } from '../types/unfit.js';
import type { SourceColumn } from './columns.js';
import { hasRowsOf, headIdOf, needsSnapshot, stillHolds, type MirroredLeaf } from './mirror.js';
import type { PlannedLeaf, TablePlan } from './plan.js';
import { planReading, type LeafChange } from './reading.js';
import { prepareTarget, targetNameOf, type TargetContext } from './target.js';

export interface SurveyedLeaf extends PlannedLeaf {
  readonly source: Leaf;
  /** Set if only the rows past it are to be read. */
  readonly after?: Watermark;
  /** Whether it is to be read. */
  readonly isDue: boolean;
}

export interface Survey extends Omit<TablePlan, 'job'> {
  readonly leaves: readonly SurveyedLeaf[];
  readonly metadata: TableMetadata;
  readonly sourceColumns: readonly SourceColumn[];
  readonly unfit?: UnfitPolicy;
  readonly isIdle: boolean;
}

const WATERMARK_TYPES = ['int2', 'int4', 'int8', 'numeric', 'date', 'timestamp', 'timestamptz'];
/** Their text is the name of something else, and changes with no write to the table. */
const NAMING_TYPE = /"builtin":"_?(reg\w+|aclitem)"/;

const digestOf = (...facts: unknown[]): string =>
  createHash('sha256').update(JSON.stringify(facts)).digest('hex').slice(0, 20);

/** Returns the function that surveys a table. Call within the moment. */
export async function surveyor(context: TargetContext): Promise<(source: SourceTable) => Promise<Survey>> {
  const { cluster, session, scope } = context;
  const primaries = Array.from(
    actingPairs(await readTopology(cluster.session)).values(),
    ({ primary }) => primary.dbid,
  );
  const enumLabels = await queryValue<string | null>(
    session,
    `SELECT md5(string_agg(oid || ' ' || enumlabel, ' ' ORDER BY oid)) FROM pg_catalog.pg_enum`,
  );
  const types = new Map<string, SqlType>();

  async function describe({ oid }: SourceTable): Promise<SourceColumn[]> {
    const columns = [];
    for (const column of await readConstraints(session, oid)) {
      const key = `${column.typeOid} ${column.modifier}`;
      if (!types.has(key)) types.set(key, await resolveType(session, column.typeOid, column.modifier));
      columns.push({ ...column, type: types.get(key)! });
    }
    return columns;
  }

  /** All else on which it depends what a leaf's rows become. A longer varchar, or a new name, does not count. */
  function circumstancesOf(columns: readonly SourceColumn[], fieldIds: readonly number[], unfit?: UnfitPolicy): string {
    const shapes = JSON.stringify(
      columns.map(({ number, type }, at) => [number, fieldIds[at], type]),
      (key, value: unknown) => (key === 'label' || key === 'modifier' ? undefined : value),
    );
    const names = NAMING_TYPE.test(shapes) ? randomUUID() : shapes.includes('"builtin":""') && enumLabels;
    return digestOf(cluster.identity, primaries, shapes, names, unfit);
  }

  return async (source) => {
    if (!source.isReadable) throw new Refusal(`${source.sql} cannot be read. Grant SELECT on it to GGFLOW_SQL_USER.`);
    const sourceColumns = await describe(source);
    const { metadata, mirror, schema, columns, changes } = await prepareTarget(context, source, sourceColumns);
    const keyIds = schema['identifier-field-ids'] ?? [];
    const unfit = parseUnfit(scope.unfit, schema.fields, { keyIds, skipsUnknown: true });
    const circumstances = circumstancesOf(
      sourceColumns,
      columns.map(({ fieldId }) => fieldId),
      unfit,
    );
    const marked = sourceColumns.find(({ name }) => name === scope.watermark);
    if (marked && !WATERMARK_TYPES.includes(marked.type.builtin))
      throw new Refusal(
        `"${marked.name}" is ${marked.type.label}. Give --watermark a column of numbers, dates or timestamps.`,
      );

    const holds = mirror !== undefined && stillHolds(mirror, metadata);
    const recorded = new Map((holds ? mirror.leaves : []).map((leaf) => [leaf.oid, leaf]));
    const rowEvidenceOf = async (leaf: Leaf, upTo?: Watermark): Promise<string> =>
      digestOf(circumstances, await readRowEvidence(session, leaf, upTo));
    async function changeOf(leaf: Leaf, evidence: string): Promise<LeafChange> {
      const record = recorded.get(leaf.oid);
      if (record?.evidence === evidence) return 'none';
      const mark = record?.watermark;
      // A row that committed late, below the watermark, shows here as an update or a delete would.
      const hasGrown =
        mark && mark.column === marked?.name && !scope.verify && (await rowEvidenceOf(leaf, mark)) === mark.evidence;
      return hasGrown ? 'grown' : 'changed';
    }
    async function watermarkOf(leaf: Leaf, change: LeafChange): Promise<MirroredLeaf['watermark']> {
      if (change === 'none') return recorded.get(leaf.oid)!.watermark;
      const mark = marked && (await readWatermark(session, leaf, marked.name));
      return mark && { ...mark, evidence: await rowEvidenceOf(leaf) };
    }

    const seen = [];
    for (const leaf of await cluster.staging.leavesOf(session, source.oid)) {
      const evidence = digestOf(circumstances, await readEvidence(session, leaf));
      const change = await changeOf(leaf, evidence);
      seen.push({ leaf, evidence, change, watermark: await watermarkOf(leaf, change) });
    }
    const { roles, emptied } = planReading(
      [...recorded.values()],
      new Map(seen.map(({ leaf, change }) => [leaf.oid, change])),
    );
    const leaves = seen.map(({ leaf, evidence, watermark }): SurveyedLeaf => {
      const role = roles.get(leaf.oid)!;
      const { partitions = [], watermark: last } = recorded.get(leaf.oid) ?? {};
      const isDue = role !== 'kept' || Boolean(scope.verify);
      return {
        oid: leaf.oid,
        evidence,
        partitions,
        watermark,
        role,
        isDue,
        source: leaf,
        after: role === 'appended' ? last : undefined,
      };
    });
    const basis = headIdOf(metadata);
    const tagged = mirror && refByName(metadata, mirror.tag)?.['snapshot-id'].toString();
    const isUnchanged =
      holds && !needsSnapshot(metadata) && emptied.length === 0 && leaves.every(({ role }) => role === 'kept');
    return {
      table: targetNameOf(scope, source),
      source: { oid: source.oid, sql: source.sql, name: source.name, ...('schema' in scope.choice && scope.choice) },
      identity: tableIdentity(metadata),
      specId: metadata['default-spec-id'],
      basis,
      emptied: holds ? emptied : undefined,
      comparesRows: keyIds.length > 0 && basis !== undefined && (!holds || emptied.length > 0),
      lastTag: isUnchanged && tagged && hasRowsOf(metadata, tagged) ? mirror.tag : undefined,
      isIdle: isUnchanged && !scope.verify,
      columns,
      leaves,
      changes,
      metadata,
      sourceColumns,
      unfit,
    };
  };
}
