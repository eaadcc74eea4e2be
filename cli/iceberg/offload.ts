import { Refusal } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import { formatTableName, parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { resolveCatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import { defaultDatabase } from '../../lib/postgres/session.js';
import {
  parseOffloadInput,
  parseRecallInput,
  type OffloadInput,
  type OffloadResult,
  type RecallInput,
  type TierResult,
  type TierStatus,
} from '../../workflows/transfer/offload-contracts.js';
import { gatewayUrls } from '../shared/gateway-address.js';
import { targetOf, type RequestCommand, type RequestFlags } from './request-run.js';

const PHASES: Partial<Record<TierStatus['phase'], string>> = {
  writing: 'Writing',
  verifying: 'Reading back',
  copying: 'Copying',
  exchanging: 'Exchanging',
};

function progress({ phase, leaf, leavesDone, leavesTotal, waitingFor }: TierStatus): string[] {
  if (waitingFor) return [`Waiting for ${waitingFor}.`];
  return PHASES[phase] ? [`${PHASES[phase]} ${leaf}, ${leavesDone + 1} of ${leavesTotal}.`] : [];
}

const leafLines = ({ leaves }: TierResult): string[] =>
  leaves.map(({ leaf, rows }) => (rows === undefined ? leaf : `${leaf}: ${counted(rows, 'row')}`));

function renderOffload(result: OffloadResult): string {
  const { outcome, source, table, before, view, leaves, refused } = result;
  if (leaves.length === 0) return `${source} has no rows left in leaves before ${before}. Nothing was changed.`;
  const what = `${counted(leaves.length, 'leaf', 'leaves')} of ${source} before ${before} to ${table}`;
  if (outcome === 'offloaded')
    return [...leafLines(result), `Offloaded ${what}.${view ? ` Query ${view} for all rows.` : ''}`].join('\n');
  const afterwards = view
    ? [`${source} would keep only the hot rows, and ${view} would show them all.`]
    : [
        `The server would then refuse these on ${source}, unless you use --view:`,
        ...refused.map((line) => `- ${line}`),
      ];
  return [...leafLines(result), `Would offload ${what}. Nothing was changed.`, ...afterwards].join('\n');
}

function renderRecall(result: TierResult): string {
  const { outcome, source, table, leaves } = result;
  if (leaves.length === 0) return `${source} has no such leaves in ${table}. Nothing was changed.`;
  const what = `${counted(leaves.length, 'leaf', 'leaves')} of ${source} from ${table}`;
  return [
    ...leafLines(result),
    outcome === 'recalled' ? `Recalled ${what}.` : `Would recall ${what}. Nothing was changed.`,
  ].join('\n');
}

async function withDefaults(name: string, flags: Partial<RecallInput>) {
  return {
    database: defaultDatabase(),
    ...flags,
    table: formatTableName(parseTableName(name)),
    ...(await resolveCatalogChoice(flags)),
  };
}

function commandOf(workflowType: string, input: OffloadInput | RecallInput, { json, detach }: RequestFlags<object>) {
  const { table, catalog, database, dryRun, fill, fillNull } = input;
  const { from, before, keep, view, gateways, into, since }: Partial<OffloadInput & RecallInput> = input;
  if (detach && dryRun) throw new Refusal('--detach cannot be used with --dry-run. Drop one of them.');
  return {
    workflowType,
    target: targetOf(table, { catalog, dryRun }),
    fingerprint: fingerprintOf({
      table,
      catalog,
      database,
      dryRun,
      from,
      before,
      keep,
      view,
      gateways: gateways?.join(),
      into,
      since,
      fill: fill && JSON.stringify(fill),
      fillNull: fillNull && JSON.stringify(fillNull),
    }),
    input,
    detach,
    json,
    progress,
    afterCancel: 'The leaves that it had finished stay where they are now, and the others where they were.',
  };
}

export async function offloadRequest(
  name: string,
  { json, detach, gateway = [], tls, ...flags }: RequestFlags<OffloadInput> & { gateway?: string[]; tls?: boolean },
): Promise<RequestCommand<TierStatus, OffloadResult>> {
  const input = parseOffloadInput({ ...(await withDefaults(name, flags)), gateways: gatewayUrls(gateway, tls) });
  return { ...commandOf('icebergOffload', input, { json, detach }), render: renderOffload };
}

export async function recallRequest(
  name: string,
  { json, detach, ...flags }: RequestFlags<RecallInput>,
): Promise<RequestCommand<TierStatus, TierResult>> {
  const input = parseRecallInput(await withDefaults(name, flags));
  return { ...commandOf('icebergRecall', input, { json, detach }), render: renderRecall };
}
