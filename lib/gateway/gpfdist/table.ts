import type { Table } from '../../iceberg/table/table.js';
import type { Attachment } from '../attached/attachment.js';
import { requireSameTable } from '../attached/columns.js';
import { loadTable, pickCatalog } from '../shared/catalogs.js';
import type { Gateway } from '../shared/gateway.js';

/** What an attached table's URL names. */
export interface AttachmentAddress {
  readonly database: string;
  readonly id: string;
  /** The key of a range. Unset for the whole table. */
  readonly range?: string;
}

export const loadAttached = async ({ catalogs }: Gateway, attachment: Attachment): Promise<Table> =>
  requireSameTable(attachment, await loadTable(pickCatalog(catalogs, attachment), attachment.table));
