import type { Capacity } from '../http/capacity.js';
import type { ServedCatalog } from './catalogs.js';
import type { Connections } from './connections.js';

/** What both fronts work with. */
export interface Gateway {
  readonly connections: Connections;
  readonly catalogs: readonly ServedCatalog[];
  readonly withinCapacity: Capacity;
  /** Asks for an insert to be published or discarded. If the request is lost, the sweep makes up for it. */
  publish(database: string, id: string): void;
  /** Sees to it that the database's outbox is swept. */
  keepSwept(database: string): void;
}
