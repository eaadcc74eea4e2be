import Table from 'cli-table3';
import prettyBytes from 'pretty-bytes';
import { sum } from '../../../lib/base/collections.js';
import { counted, listOf } from '../../../lib/base/phrases.js';
import { formatDuration } from '../../../lib/base/time.js';
import type { Forecast } from '../../../lib/ledger/forecast.js';
import { hardwareOf } from '../../../lib/topology/model/hardware.js';
import { pairsOf } from '../../../lib/topology/model/layout.js';
import { applyStages, movesOf, type Plan, type Stage } from '../../../lib/topology/model/plan.js';
import { segmentCount, type Location, type Segment, type Topology } from '../../../lib/topology/model/topology.js';
import { hostsIn, pointOfNoReturn, residentsOf, totalsOf } from '../../../lib/topology/review/summary.js';
import { renderPhase, renderSessions, renderTables } from './forecast.js';
import { printable } from './status.js';

const WIDTH = 80;

const centred = (title: string, fill: string): string =>
  title
    .padStart(Math.floor((WIDTH + title.length) / 2), fill)
    .padEnd(WIDTH, fill)
    .trimEnd();

const titled = (title: string, lines: readonly string[]): string =>
  lines.length > 0 ? [centred(title, '-'), ...lines.map(printable)].join('\n') : '';

/** What `--show-plan` prints. The shrink and move sections are laid out as ggrebalance lays them out. */
export function renderPlanText(plan: Plan, forecast?: Forecast): string {
  const after = applyStages(plan.before, plan.stages);
  const paragraphs = [
    ...plan.stages.flatMap((stage) => resizeSection(stage, segmentCount(after))),
    ...moveSection(plan),
    stepSection(plan.stages, forecast),
    forecast && titled('TABLES', renderTables(forecast)),
    forecast && titled('SESSIONS IN THE WAY NOW', renderSessions(forecast)),
    `${centred('HOSTS', '-')}\n${hostTable(plan, after)}`,
    plan.accessChanges?.length && [centred('PG_HBA.CONF', '-'), ...plan.accessChanges].join('\n'),
    summarySection(plan, after, forecast),
    ...plan.warnings.map((warning) => `Warning: ${warning}`),
  ];
  return `${paragraphs.filter(Boolean).join('\n\n')}\n`;
}

function resizeSection(stage: Stage, count: number): string[] {
  if (stage.kind !== 'remove' && stage.kind !== 'add') return [];
  const [title, verb] = stage.kind === 'remove' ? ['SHRINK PLAN', 'shrink'] : ['EXPAND PLAN', 'add'];
  const pairs = pairsOf(stage.segments);
  const describe = (role: string, { content, dbid, host, datadir, port }: Segment): string[] => [
    `      ${role}:`,
    ...Object.entries({ Content: content, DbId: dbid, Host: host, Datadir: datadir, Port: port }).map(
      ([label, value]) => `        ${`${label}:`.padEnd(10)}${value}`,
    ),
  ];
  return [
    ['='.repeat(WIDTH), centred(title, ' '), '='.repeat(WIDTH)].join('\n'),
    `Target Segment Count: ${count}`,
    `${centred(`SEGMENTS TO ${stage.kind.toUpperCase()}`, '-')}\nTotal segments to ${verb}: ${pairs.length}`,
    ...pairs.map(({ primary, mirror }, index) =>
      [
        `  [${index + 1}] ${mirror ? 'Segment Pair' : 'Segment'}:`,
        ...describe('Primary', primary),
        ...(mirror ? describe('Mirror', mirror) : []),
      ].join('\n'),
    ),
  ];
}

function moveSection({ before, stages }: Plan): string[] {
  const moves = movesOf(stages);
  const roles = new Map(before.map(({ dbid, preferredRole }) => [dbid, preferredRole]));
  const place = ({ host, address, port, datadir }: Location): string =>
    `${host}:${port} → ${datadir}${address === host ? '' : ` (address ${address})`}`;
  return [
    `${centred('BALANCE MOVES', '-')}\nTotal moves planned: ${moves.length}`,
    ...moves.map(({ content, dbid, from, to, bytes, rebuild }, index) =>
      [
        `Move #${index + 1}:`,
        `Move Segment(content=${content}, dbid=${dbid}, role=${roles.get(dbid) ?? 'm'})`,
        `      From: ${place(from)}${rebuild ? ' (dead: rebuilt from its partner)' : ''}`,
        `      To:   ${place(to)}`,
        ...(bytes === undefined ? [] : [`      Size: ${prettyBytes(bytes)}`]),
      ].join('\n'),
    ),
  ];
}

function stepSection(stages: readonly Stage[], forecast?: Forecast): string {
  if (stages.length === 0) return 'Nothing to do: the plan has no steps.';
  let moved = 0;
  const describe = (stage: Stage): string => {
    switch (stage.kind) {
      case 'tables':
        return `Redistribute every table over ${counted(stage.segmentCount, 'segment')}`;
      case 'remove':
      case 'add':
        return `${stage.kind === 'add' ? 'Add' : 'Remove'} ${counted(segmentCount(stage.segments), 'segment')}`;
      case 'moves': {
        const first = moved + 1;
        moved += stage.moves.length;
        return first === moved ? `Make move #${first}` : `Make moves #${first} to #${moved}`;
      }
      case 'swaps': {
        const contents = stage.swaps.map(({ content }) => content);
        return `Swap round ${stage.round}, which cancels running queries: content ${listOf(contents, 32)}`;
      }
    }
  };
  const lines = stages.flatMap((stage, index) => [
    `${index + 1}. ${describe(stage)}`,
    ...(forecast ? renderPhase(forecast.phases[index]!) : []),
  ]);
  return titled('STEPS', lines);
}

function hostTable({ before, target: { hostsInfo } }: Plan, after: Topology): string {
  const hardware = hardwareOf(before, hostsInfo);
  const described = (host: string): (string | number)[] =>
    hostsInfo ? [printable(hardware.rackOf(host)).replace(/^rack |^host .*/, ''), hardware.weightOf(host)] : [];
  const counts = ['Primaries before', 'Mirrors before', 'Primaries after', 'Mirrors after'];
  const head = ['Host', ...(hostsInfo ? ['Rack', 'Weight'] : []), ...counts];
  const table = new Table({
    head,
    colAligns: head.map((_, at) => (at === 0 ? 'left' : 'right')),
    style: { head: [], border: [], compact: true },
  });
  const states = [residentsOf(before), residentsOf(after)];
  for (const host of hostsIn(before, after)) {
    table.push([
      host,
      ...described(host),
      ...states.flatMap((residents) => [residents(host, 'p').length, residents(host, 'm').length]),
    ]);
  }
  return table.toString();
}

function summarySection(plan: Plan, after: Topology, forecast?: Forecast): string {
  const { copies, bytes, swaps, rounds } = totalsOf(plan);
  const onlyMovesTables = copies === 0 && plan.stages.some(({ kind }) => kind === 'tables');
  const ofMoves = onlyMovesTables ? undefined : bytes;
  const toCopy = forecast ? sum(forecast.phases.map(({ bytesSent }) => bytesSent)) : ofMoves;
  const commit = pointOfNoReturn(plan.stages);
  const proof = plan.optimal ? 'proven the fewest' : `not proven the fewest; no plan has fewer than ${plan.lowerBound}`;
  const facts = {
    Segments: `${segmentCount(plan.before)} → ${segmentCount(after)}`,
    Mirroring: plan.mirrorMode ?? 'none',
    Copies: `${copies} (${proof})`,
    'Bytes to copy': toCopy === undefined ? 'unknown (sizes were not measured)' : prettyBytes(toCopy),
    ...(forecast && { Duration: `about ${formatDuration(forecast.seconds)}, without pauses and waits for approval` }),
    'Swap rounds': `${rounds} (${counted(swaps, 'role swap')})`,
    'Point of no return': commit ? `step ${commit.step}, when ${commit.reason}` : 'none',
  };
  const lines = Object.entries(facts).map(([label, value]) => `${`${label}:`.padEnd(20)}${value}`);
  return [centred('SUMMARY', '-'), ...lines].join('\n');
}
