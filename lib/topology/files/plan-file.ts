import { z } from 'zod';
import { Refusal, messageOf } from '../../base/errors.js';
import { movesOf, type Plan } from '../model/plan.js';
import { checkTarget } from '../model/target.js';
import { pointOfNoReturn, totalsOf } from '../review/summary.js';
import { hostsInfoSchema } from '../run/settings.js';
import { safetyViolationsOf } from '../review/verify.js';

const FORMAT = 'ggflow-plan';
const VERSION = 1;

const count = z.int().nonnegative();
const role = z.enum(['p', 'm']);
const mirrorMode = z.enum(['grouped', 'spread']);
const hosts = z.array(z.string()).optional();
const flag = z.boolean().optional();
const location = z.strictObject({ host: z.string(), address: z.string(), port: z.int(), datadir: z.string() });
const segments = z.array(
  z.strictObject({
    dbid: count,
    content: z.int().min(-1),
    role,
    preferredRole: role,
    mode: z.enum(['s', 'n']),
    status: z.enum(['u', 'd']),
    ...location.shape,
  }),
);
const move = z.strictObject({
  content: count,
  dbid: count,
  from: location,
  to: location,
  bytes: count.optional(),
  rebuild: z.literal(true).optional(),
});
const swap = z.strictObject({ content: count, promote: count, demote: count });

// Stages are not strict: their step numbers are for the reader, and the order in the file is what counts.
const stage = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('tables'), direction: z.enum(['shrink', 'expand']), segmentCount: count }),
  z.object({ kind: z.literal('remove'), segments }),
  z.object({ kind: z.literal('add'), segments }),
  z.object({ kind: z.literal('moves'), moves: z.array(move) }),
  z.object({ kind: z.literal('swaps'), round: count, swaps: z.array(swap) }),
]);

const envelope = z.object({ format: z.literal(FORMAT), version: z.unknown() });
const planFile = z.object({
  cluster: z.string().optional(),
  target: z.object({
    targetSegmentCount: count.optional(),
    expand: flag,
    mirrorMode: mirrorMode.optional(),
    targetHosts: hosts,
    addHosts: hosts,
    removeHosts: hosts,
    hostsInfo: hostsInfoSchema.optional(),
    targetDatadirs: z.array(z.string()).min(2).optional(),
    keepRoles: flag,
    inplaceSwapRoles: flag,
    skipRebalance: flag,
  }),
  mirrorMode: mirrorMode.optional(),
  lowerBound: count,
  warnings: z.array(z.string()),
  accessChanges: z.array(z.string()).optional(),
  steps: z.array(stage),
  before: segments,
});

/** The plan as JSON for a person to review. */
export function formatPlanFile(plan: Plan): string {
  const { cluster, target, mirrorMode, optimal, lowerBound, warnings, accessChanges, stages, before } = plan;
  const file = {
    format: FORMAT,
    version: VERSION,
    cluster,
    target,
    mirrorMode,
    totals: totalsOf(plan),
    optimal,
    lowerBound,
    pointOfNoReturn: pointOfNoReturn(stages) ?? null,
    warnings,
    accessChanges,
    steps: stages.map((stage, index) => ({ step: index + 1, ...stage })),
    before,
  };
  // One line for each segment, location and swap keeps a long plan readable and its diffs short.
  const flat = /\{\n[^[{}\]]*\n *\}/g;
  return `${JSON.stringify(file, undefined, 2).replace(flat, (object) => object.replace(/\n */g, ' '))}\n`;
}

/** Reads a saved plan. It may have been edited, so it is replayed and refused if it is no longer safe. */
export function parsePlanFile(text: string, fileName: string): Plan {
  const refusal = (cause: string): Refusal => new Refusal(`${fileName} ${cause}. Write it again with --save-plan.`);
  let json: unknown;
  try {
    json = JSON.parse(text.replace(/^\ufeff/, ''));
  } catch (error) {
    const cause = messageOf(error).replace(/\s+/g, ' ');
    const position = /position (\d+)/.exec(cause)?.[1];
    const line = position ? ` at line ${text.slice(0, Number(position)).split('\n').length}` : '';
    throw refusal(`is not valid JSON${line}: ${cause}`);
  }
  const header = envelope.safeParse(json).data;
  if (!header) throw refusal('is not a saved plan');
  if (header.version !== VERSION) {
    throw refusal(`has format version ${JSON.stringify(header.version)}, and this release reads ${VERSION}`);
  }
  const { data, error } = planFile.safeParse(json);
  if (!data) throw refusal(`is malformed at ${z.core.toDotPath(error.issues[0]!.path)}: ${error.issues[0]!.message}`);

  const { steps: stages, ...rest } = data;
  const plan = { ...rest, stages, optimal: movesOf(stages).length === data.lowerBound };
  try {
    checkTarget(plan.target);
  } catch (error) {
    throw new Refusal(`${fileName} has an impossible target: ${messageOf(error)}`);
  }
  const violations = safetyViolationsOf(plan);
  if (violations.length > 0) throw refusal(`is not safe to run: ${violations.slice(0, 3).join('; ')}`);
  return plan;
}
