// What `attach` records about a view, for the gateways to read.
import { Refusal, codeOf } from '../../base/errors.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import type { Field } from '../../iceberg/format/types.js';
import { FORMAT } from '../../ledger/gateway-tables.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { SqlType } from '../../postgres/types.js';

/** Plain JSON, without secrets. */
export interface AttachmentDefinition extends CatalogChoice {
  readonly catalog: string;
  readonly table: string;
  /** See `tableIdentity`. */
  readonly identity: string;
  /** The view's columns. Each follows its field's id through renames. */
  readonly columns: readonly { readonly field: Field; readonly type: SqlType }[];
  readonly snapshotId?: string;
  readonly ref?: string;
  readonly where?: string;
  readonly isWritable: boolean;
}

export interface Attachment extends AttachmentDefinition {
  readonly id: string;
  readonly oid: number;
  readonly view: string;
  readonly secret: string;
}

const NO_SUCH_TABLE = '42P01';
const NO_SUCH_SCHEMA = '3F000';

/** The path of the external tables' URLs. It is no secret: every role can read it. */
export const attachmentPath = (database: string, id: string): string =>
  `/ggflow/1/${Buffer.from(database).toString('hex')}/${id}`;

/** Also reads the path of an offloaded leaf. */
export function parseAttachmentPath(path: string): { database: string; id: string; isCold: boolean } | undefined {
  const [, kind, database, id] = /^\/ggflow\/(1|cold)\/((?:(?!00)[\da-f]{2}){1,252})\/([\da-f]{16})$/.exec(path) ?? [];
  return database && id
    ? { database: Buffer.from(database, 'hex').toString(), id, isCold: kind === 'cold' }
    : undefined;
}

export async function readAttachment(session: Session, id: string): Promise<Attachment> {
  const [row] = await session
    .query<Pick<Attachment, 'oid' | 'view' | 'secret'> & { format: number; definition: string }>(
      'SELECT relation::oid AS oid, relation AS view, secret, format, definition FROM ggflow.attachment WHERE id = $1',
      [id],
    )
    .catch((error: unknown) => {
      if (codeOf(error) === NO_SUCH_TABLE || codeOf(error) === NO_SUCH_SCHEMA) return [];
      throw error;
    });
  if (!row) throw new Refusal('This table is not attached in the gateway\'s cluster. Run "ggflow iceberg attach".');
  const { format, definition, ...rest } = row;
  if (format !== FORMAT) throw new Refusal(`${row.view} was attached by a later release. Upgrade the gateway.`);
  return { ...(JSON.parse(definition) as AttachmentDefinition), ...rest, id };
}

/**
 * The server has checked the grants, unless the read comes from a copy of our external table. Where no ordinary role
 * can make one, that is enough. Elsewhere the login itself must be able to read the view.
 */
export const mayRead = (session: Session, { oid }: Pick<Attachment, 'oid'>, login: string): Promise<boolean> =>
  queryValue(
    session,
    `SELECT EXISTS (SELECT 1 FROM pg_roles me, pg_roles r
                     WHERE me.rolname::text = $1 AND pg_has_role(me.oid, r.oid, 'MEMBER')
                       AND has_table_privilege(r.oid, $2::oid, 'SELECT'))
         OR NOT EXISTS (SELECT 1 FROM pg_roles r WHERE NOT rolsuper
                           AND 'true' IN (row_to_json(r) ->> 'rolcreaterextgpfd', row_to_json(r) ->> 'rolcreaterexthttp'))`,
    [login, oid],
  );
