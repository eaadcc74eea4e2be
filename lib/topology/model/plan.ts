import type { Location, Segment, Topology } from './topology.js';

export type MirrorMode = 'grouped' | 'spread';

/** A line of --hosts-info. */
export interface HostInfo {
  readonly host: string;
  readonly rack?: string;
  readonly weight?: number;
}

/** The shape that the operator asks for. Keys are the flags in camelCase. */
export interface Target {
  readonly targetSegmentCount?: number;
  readonly expand?: boolean;
  readonly mirrorMode?: MirrorMode;
  /** A host in these lists may come with its addresses: see `parseHostEntry`. */
  readonly targetHosts?: readonly string[];
  readonly addHosts?: readonly string[];
  readonly removeHosts?: readonly string[];
  readonly hostsInfo?: readonly HostInfo[];
  /** For each disk, the template for primaries and then the one for mirrors. */
  readonly targetDatadirs?: readonly string[];
  readonly keepRoles?: boolean;
  readonly inplaceSwapRoles?: boolean;
  readonly skipRebalance?: boolean;
}

/** What is known of the hosts beyond the catalog. An offline plan knows none of it. */
export interface Survey {
  /** Size of one copy of each content, tablespaces included. */
  readonly bytesByContent?: ReadonlyMap<number, number>;
  readonly freeBytesByHost?: ReadonlyMap<string, number>;
  /** Ports that something listens on. */
  readonly busyPortsByHost?: ReadonlyMap<string, readonly number[]>;
}

/** One copy of a segment's data. The segment is a mirror when it moves. */
export interface Move {
  readonly content: number;
  readonly dbid: number;
  readonly from: Location;
  readonly to: Location;
  readonly bytes?: number;
  /** `from` is on a dead host. The copy that survives becomes the preferred primary. */
  readonly rebuild?: true;
}

/** The mirror `promote` becomes its content's primary, and `demote` its mirror. Both are dbids. */
export interface Swap {
  readonly content: number;
  readonly promote: number;
  readonly demote: number;
}

/**
 * Stages run in order. The moves of one stage concern different contents, and are safe in any order or all at once.
 * Rebuilds come first, and then a change of size: `tables` then `remove` for a shrink, `add` then `tables` for an expand.
 */
export type Stage =
  | { readonly kind: 'tables'; readonly direction: 'shrink' | 'expand'; readonly segmentCount: number }
  | { readonly kind: 'remove'; readonly segments: readonly Segment[] }
  | { readonly kind: 'add'; readonly segments: readonly Segment[] }
  | { readonly kind: 'moves'; readonly moves: readonly Move[] }
  | { readonly kind: 'swaps'; readonly round: number; readonly swaps: readonly Swap[] };

export interface Plan {
  readonly target: Target;
  /** Absent for a cluster without mirrors. */
  readonly mirrorMode?: MirrorMode;
  readonly before: Topology;
  readonly stages: readonly Stage[];
  /** Whether no plan has fewer copies. */
  readonly optimal: boolean;
  /** No plan has fewer copies than this. */
  readonly lowerBound: number;
  /** The system identifier of the cluster it was made for. Absent for an offline plan. */
  readonly cluster?: string;
  readonly warnings: readonly string[];
  /** What it does to pg_hba.conf. Absent for an offline plan. */
  readonly accessChanges?: readonly string[];
}

export const movesOf = (stages: readonly Stage[]): Move[] =>
  stages.flatMap((stage) => (stage.kind === 'moves' ? stage.moves : []));

export const swapsOf = (stages: readonly Stage[]): Swap[] =>
  stages.flatMap((stage) => (stage.kind === 'swaps' ? stage.swaps : []));

export type Arrival = Location & { readonly content: number };

/** Every place where these stages create a copy. */
export const arrivalsOf = (stages: readonly Stage[]): Arrival[] =>
  stages.flatMap((stage): readonly Arrival[] =>
    stage.kind === 'add' ? stage.segments : movesOf([stage]).map(({ content, to }) => ({ ...to, content })),
  );

/** The topology once these stages have run. */
export function applyStages(topology: Topology, stages: readonly Stage[]): Topology {
  const byDbid = new Map(topology.map((segment) => [segment.dbid, segment]));
  const change = (dbid: number, fields: Partial<Segment>): void => {
    const segment = byDbid.get(dbid);
    if (!segment) throw new Error(`The plan names dbid ${dbid}, which is not in its topology.`);
    byDbid.set(dbid, { ...segment, ...fields });
  };
  for (const stage of stages) {
    if (stage.kind === 'remove') for (const { dbid } of stage.segments) byDbid.delete(dbid);
    if (stage.kind === 'add') for (const segment of stage.segments) byDbid.set(segment.dbid, segment);
    for (const { dbid, content, to, rebuild } of movesOf([stage])) {
      change(dbid, to);
      for (const copy of rebuild ? [...byDbid.values()].filter((row) => row.content === content) : [])
        change(copy.dbid, { preferredRole: copy.role, mode: 's', status: 'u' });
    }
    for (const swap of swapsOf([stage])) {
      change(swap.promote, { role: 'p', preferredRole: 'p' });
      change(swap.demote, { role: 'm', preferredRole: 'm' });
    }
  }
  return [...byDbid.values()];
}
