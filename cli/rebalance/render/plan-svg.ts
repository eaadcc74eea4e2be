import { counted } from '../../../lib/base/phrases.js';
import { applyStages, type Plan } from '../../../lib/topology/model/plan.js';
import { formatLocation, type Segment, type Topology } from '../../../lib/topology/model/topology.js';
import { hostsIn, residentsOf, totalsOf } from '../../../lib/topology/review/summary.js';

/** What the plan does to a segment, with the colour and the legend's words for it. */
const FATES = {
  stays: { colour: '#52606d', label: 'stays' },
  moves: { colour: '#c2570c', label: 'is copied' },
  swaps: { colour: '#1d63c9', label: 'changes role in place' },
  added: { colour: '#17803d', label: 'is added' },
  removed: { colour: '#b91c4b', label: 'is removed' },
} as const;
type Fate = keyof typeof FATES;

const MARGIN = 24;
const PADDING = 10;
const CHIP = { width: 48, height: 24, gap: 5 };
const MAX_CHIPS_ACROSS = 8;
const PANEL_GAP = 44;
const TOP = 104;
/** Roughly, since the viewer chooses the font. */
const LETTER_WIDTH = 10.5;

const escape = (text: string): string =>
  text.replace(/\p{Cc}/gu, ' ').replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

const label = (x: number, y: number, text: string, attributes = ''): string =>
  `<text x="${x}" y="${y}" ${attributes}>${escape(text)}</text>`;

/** A primary is filled and a mirror outlined, so that the roles differ without colour too. */
function chip(x: number, y: number, text: string, colour: string, filled: boolean, tooltip = text): string {
  const { width, height } = CHIP;
  return (
    `<g><title>${escape(tooltip)}</title>` +
    `<rect x="${x}" y="${y}" width="${width}" height="${height}" rx="4" fill="${filled ? colour : '#fff'}" stroke="${colour}" stroke-width="1.5"/>` +
    label(x + width / 2, y + 16, text, `text-anchor="middle" font-size="12" fill="${filled ? '#fff' : colour}"`) +
    '</g>'
  );
}

function fatesOf(before: Topology, after: Topology): (segment: Segment) => Fate {
  const [old, final] = [before, after].map((topology) => new Map(topology.map((segment) => [segment.dbid, segment])));
  return ({ dbid }) => {
    const from = old!.get(dbid);
    const to = final!.get(dbid);
    if (!from || !to) return from ? 'removed' : 'added';
    if (formatLocation(from) !== formatLocation(to)) return 'moves';
    return from.preferredRole === to.preferredRole ? 'stays' : 'swaps';
  };
}

function legend(y: number, fates: ReadonlySet<Fate>): { shapes: string[]; width: number } {
  const shapes: string[] = [];
  let x = MARGIN;
  const explain = (shape: string, shapeWidth: number, text: string): void => {
    shapes.push(shape, label(x + shapeWidth + 7, y + 16, text, 'font-size="13"'));
    x += shapeWidth + 28 + text.length * 7;
  };
  explain(chip(x, y, 'P0', FATES.stays.colour, true), CHIP.width, 'primary');
  explain(chip(x, y, 'M0', FATES.stays.colour, false), CHIP.width, 'mirror');
  for (const [fate, { colour, label: text }] of Object.entries(FATES)) {
    if (fates.has(fate as Fate)) explain(`<circle cx="${x + 7}" cy="${y + 12}" r="7" fill="${colour}"/>`, 14, text);
  }
  return { shapes, width: x };
}

/** The cluster before and after, side by side, with one row for each host. */
export function renderPlanSvg(plan: Plan): string {
  const after = applyStages(plan.before, plan.stages);
  const hosts = hostsIn(plan.before, after);
  const panels = [residentsOf(plan.before), residentsOf(after)];
  const fateOf = fatesOf(plan.before, after);
  const fullest = (host: string, role: 'p' | 'm'): number =>
    Math.max(...panels.map((panel) => panel(host, role).length));
  const across = Math.min(
    MAX_CHIPS_ACROSS,
    Math.max(4, ...hosts.flatMap((host) => [fullest(host, 'p'), fullest(host, 'm')])),
  );
  const nameWidth = Math.ceil(Math.max(...hosts.map((host) => host.length)) * LETTER_WIDTH) + 2 * PADDING;
  const panelWidth = nameWidth + across * (CHIP.width + CHIP.gap) - CHIP.gap + PADDING;
  const leftOf = (panel: number): number => MARGIN + panel * (panelWidth + PANEL_GAP);

  const shapes: string[] = [];
  const fates = new Set<Fate>();
  let y = TOP;
  for (const host of hosts) {
    const firstLines = { p: 0, m: Math.ceil(fullest(host, 'p') / across) };
    const lines = firstLines.m + Math.ceil(fullest(host, 'm') / across);
    const height = lines * (CHIP.height + CHIP.gap) - CHIP.gap + 2 * PADDING;
    for (const [index, residents] of panels.entries()) {
      const x = leftOf(index);
      const empty = residents(host, 'p').length + residents(host, 'm').length === 0;
      const style = empty ? 'fill="none" stroke-dasharray="5 4"' : 'fill="#f3f5f7"';
      shapes.push(
        `<rect x="${x}" y="${y}" width="${panelWidth}" height="${height}" rx="8" stroke="#b8c2cc" ${style}/>`,
        label(x + PADDING, y + height / 2 + 5, host, `font-weight="bold"${empty ? ' fill="#8a96a3"' : ''}`),
      );
      for (const role of ['p', 'm'] as const) {
        for (const [place, segment] of residents(host, role).entries()) {
          const fate = fateOf(segment);
          fates.add(fate);
          shapes.push(
            chip(
              x + nameWidth + (place % across) * (CHIP.width + CHIP.gap),
              y + PADDING + (firstLines[role] + Math.floor(place / across)) * (CHIP.height + CHIP.gap),
              `${role.toUpperCase()}${segment.content}`,
              FATES[fate].colour,
              role === 'p',
              `dbid ${segment.dbid} at ${formatLocation(segment)} ${FATES[fate].label}`,
            ),
          );
        }
      }
    }
    shapes.push(
      `<path d="M${leftOf(1) - PANEL_GAP / 2 - 4} ${y + height / 2 - 8}l8 8l-8 8" fill="none" stroke="#8a96a3" stroke-width="2"/>`,
    );
    y += height + PADDING;
  }

  const { copies, swaps, rounds } = totalsOf(plan);
  const summary = [
    counted(copies, 'copy', 'copies'),
    `${counted(swaps, 'role swap')} in ${counted(rounds, 'round')}`,
    `${plan.mirrorMode ?? 'no'} mirrors`,
  ].join(', ');
  const key = legend(y + PADDING, fates);
  const width = Math.max(leftOf(1) + panelWidth + MARGIN, key.width);
  const height = y + PADDING + CHIP.height + MARGIN;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="14" fill="#1f2933">`,
    `<title>Rebalance plan: ${escape(summary)}</title>`,
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    label(MARGIN, 38, 'Rebalance plan', 'font-size="20" font-weight="bold"'),
    label(MARGIN, 60, summary),
    ...['Before', 'After'].map((title, panel) =>
      label(leftOf(panel), TOP - 10, title, 'font-size="16" font-weight="bold"'),
    ),
    ...shapes,
    ...key.shapes,
    '</svg>\n',
  ].join('\n');
}
