/** Where one copy of a segment lives. `host` names the machine; `address` is the name it is reached by. */
export interface Location {
  readonly host: string;
  readonly address: string;
  readonly port: number;
  readonly datadir: string;
}

export type Role = 'p' | 'm';

/** A row of gp_segment_configuration. */
export interface Segment extends Location {
  readonly dbid: number;
  readonly content: number;
  readonly role: Role;
  readonly preferredRole: Role;
  /** `s` when the pair is synchronised. */
  readonly mode: 's' | 'n';
  readonly status: 'u' | 'd';
}

/** Every row of gp_segment_configuration, the coordinator's included. */
export type Topology = readonly Segment[];

export const COORDINATOR_CONTENT = -1;
export const MAX_SEGMENTS = 4096;

export const dataSegments = (topology: Topology): Segment[] =>
  topology.filter((segment) => segment.content !== COORDINATOR_CONTENT);

export const standbyOf = (topology: Topology): Segment | undefined =>
  topology.find(({ content, role }) => content === COORDINATOR_CONTENT && role === 'm');

export const segmentCount = (topology: Topology): number =>
  new Set(dataSegments(topology).map((segment) => segment.content)).size;

export const locationOf = ({ host, address, port, datadir }: Location): Location => ({ host, address, port, datadir });

/** Compares addresses and not hosts, because gprecoverseg may overwrite a host name with the address. */
export const sameLocation = (a: Location, b: Location): boolean =>
  a.address === b.address && a.port === b.port && a.datadir === b.datadir;

export const formatLocation = ({ host, port, datadir }: Location): string => `${host}:${port}:${datadir}`;
