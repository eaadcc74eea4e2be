import { Refusal } from '../../base/errors.js';
import type { Table } from '../../iceberg/table/table.js';
import { tableIdentity } from '../../transfer/once/commit-once.js';
import type { Attachment } from '../attached/attachment.js';
import { loadTable, pickCatalog } from '../shared/catalogs.js';
import type { Gateway } from '../shared/gateway.js';

/** What an attached table's URL names. */
export interface AttachmentAddress {
  readonly database: string;
  readonly id: string;
}

export const outdated = ({ view }: Attachment, change: string): Refusal =>
  new Refusal(`Since ${view} was attached, ${change}. Attach it again.`);

/** The grants on a view were given for one table, and not for whatever comes to have its name. */
export async function loadAttached({ catalogs }: Gateway, attachment: Attachment): Promise<Table> {
  const table = await loadTable(pickCatalog(catalogs, attachment), attachment.table);
  if (tableIdentity(table.metadata) === attachment.identity) return table;
  throw outdated(attachment, `${attachment.table} has been dropped and created again`);
}
