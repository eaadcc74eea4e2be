import { stat } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';
import { Refusal } from '../../base/errors.js';
import { readInputFile } from '../../base/text-files.js';
import { parseHostsInfo } from '../../topology/files/hosts-info.js';
import { parseDatadirs, parseHostList } from '../../topology/files/lists.js';
import { parsePlanFile } from '../../topology/files/plan-file.js';
import { parseTableOrder, type TableOrder } from '../../topology/files/table-order.js';
import { parseTopology } from '../../topology/files/topology-file.js';
import { deadHostsIn, onlyChangesHosts } from '../../topology/model/dead-hosts.js';
import type { Plan, Target } from '../../topology/model/plan.js';
import { checkTarget, isNameOf } from '../../topology/model/target.js';
import type { Topology } from '../../topology/model/topology.js';

const LISTS = {
  targetHosts: ['--target-hosts', parseHostList],
  addHosts: ['--add-hosts', parseHostList],
  removeHosts: ['--remove-hosts', parseHostList],
  targetDatadirs: ['--target-datadirs', parseDatadirs],
} as const;
type ListKey = keyof typeof LISTS;

/** A target as it is typed: each list is text, an array, or a file. */
export type TargetInput = Omit<Target, ListKey | 'hostsInfo'> & {
  readonly hostsInfo?: string | Target['hostsInfo'];
} & { readonly [Key in ListKey]?: string | readonly string[] } & {
  readonly [Key in ListKey as `${Key}File`]?: string;
};

/** The flag gives a pair each time, and a target that has been read has single directories. */
const datadirLines = (list: readonly string[]): string =>
  list.some((entry) => entry.includes(','))
    ? list.join('\n')
    : list
        .map((entry, at) => entry + (at % 2 ? '\n' : ','))
        .join('')
        .trimEnd();

/** Reads and checks the target among these options. It holds only what was asked for, so equal targets are equal JSON. */
export async function readTarget(input: TargetInput): Promise<Target> {
  const { targetSegmentCount, expand, mirrorMode, keepRoles, inplaceSwapRoles, skipRebalance } = input;
  const target: Record<string, unknown> = {
    targetSegmentCount,
    expand,
    mirrorMode,
    keepRoles,
    inplaceSwapRoles,
    skipRebalance,
  };
  for (const key of Object.keys(LISTS) as ListKey[]) {
    const [flag, parse] = LISTS[key];
    const list = input[key];
    const file = input[`${key}File`];
    if (list !== undefined && file !== undefined)
      throw new Refusal(`${flag} cannot be used with ${flag}-file. Drop one of them.`);
    if (list !== undefined)
      target[key] = parse(key === 'targetDatadirs' ? datadirLines([list].flat()) : [list].flat().join(','), flag);
    if (file !== undefined) target[key] = parse(await readInputFile(file), file);
  }
  const { hostsInfo } = input;
  target.hostsInfo =
    typeof hostsInfo === 'string' ? parseHostsInfo(await readInputFile(hostsInfo), hostsInfo) : hostsInfo;
  const given: Target = Object.fromEntries(
    Object.entries(target).filter(([, value]) => value !== undefined && value !== false),
  );
  checkTarget(given);
  return given;
}

export const readPlanFile = async (file: string): Promise<Plan> => parsePlanFile(await readInputFile(file), file);

type Request = TargetInput & { readonly plan?: string };

export const isBare = async (input: Request): Promise<boolean> =>
  !input.plan && Object.keys(await readTarget(input)).length === 0;

/** Whether a request is for this plan: it names no target, the same target, its dead hosts, or a file with the same steps. */
export async function asksFor(plan: Plan, input: Request): Promise<boolean> {
  if (input.plan) return isDeepStrictEqual((await readPlanFile(input.plan)).stages, plan.stages);
  const target = await readTarget(input);
  const namesItsDead = target.removeHosts?.some((name) =>
    deadHostsIn(plan).some((host) => isNameOf(plan.before, host, name)),
  );
  return (
    Object.keys(target).length === 0 ||
    isDeepStrictEqual(target, plan.target) ||
    (Boolean(namesItsDead) && onlyChangesHosts(target))
  );
}

export const readTopologyFile = async (file: string): Promise<Topology> =>
  parseTopology(await readInputFile(file), file);

export async function readTableOrder(file: string): Promise<TableOrder> {
  if ((await stat(file).catch(() => undefined))?.isFIFO()) {
    throw new Refusal(`${file} is a pipe, and --table-order is read again as the run goes on. Save it to a file.`);
  }
  return parseTableOrder(await readInputFile(file), file);
}
