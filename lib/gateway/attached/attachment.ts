// What `attach` records about a view, for the gateways to read.
import { Refusal, codeOf } from '../../base/errors.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import type { Field } from '../../iceberg/format/types.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { SqlType } from '../../postgres/types.js';
import type { Pruning } from '../pruning/column.js';
import type { Split } from '../pruning/ranges.js';

/** Version 1 has neither ranges nor a list of columns, and is read as it is. */
export const ATTACHMENT_FORMAT = 2;

/** Plain JSON, without secrets. */
export interface AttachmentDefinition extends CatalogChoice, Pruning {
  readonly catalog: string;
  readonly table: string;
  /** See `tableIdentity`. */
  readonly identity: string;
  /** The view's columns. Each follows its field's id through renames. */
  readonly columns: readonly { readonly field: Field; readonly type: SqlType }[];
  readonly snapshotId?: string;
  readonly ref?: string;
  readonly where?: string;
  /** The fields that `where` may name, if they are not the view's columns. */
  readonly filterFields?: readonly Field[];
  readonly isWritable: boolean;
  readonly distBy?: 'auto' | 'none';
  readonly split?: Split;
  /** Of the views that this one has replaced, newest first. A session's choice of a version may still name one. */
  readonly formerOids?: readonly number[];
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

const PATH = /^\/ggflow\/(1|cold)\/((?:(?!00)[\da-f]{2}){1,252})\/([\da-f]{16})(?:\/([\da-f]{16}))?$/;

/** Also reads the path of a range, and of an offloaded leaf. */
export function parseAttachmentPath(
  path: string,
): { database: string; id: string; range?: string; isCold: boolean } | undefined {
  const [, kind, database, id, range] = PATH.exec(path) ?? [];
  return database && id
    ? { database: Buffer.from(database, 'hex').toString(), id, range, isCold: kind === 'cold' }
    : undefined;
}

async function selectAttachments(session: Session, condition: string, value?: string): Promise<Attachment[]> {
  const rows = await session
    .query<Omit<Attachment, keyof AttachmentDefinition> & { format: number; definition: string }>(
      `SELECT id, relation::oid AS oid, relation AS view, secret, format, definition FROM ggflow.attachment WHERE ${condition}`,
      value === undefined ? [] : [value],
    )
    .catch((error: unknown) => {
      if (codeOf(error) === NO_SUCH_TABLE || codeOf(error) === NO_SUCH_SCHEMA) return [];
      throw error;
    });
  return rows.map(({ format, definition, ...rest }) => {
    if (format > ATTACHMENT_FORMAT)
      throw new Refusal(`${rest.view} was attached by a later release. Upgrade the gateway.`);
    return { ...(JSON.parse(definition) as AttachmentDefinition), ...rest };
  });
}

export async function readAttachment(session: Session, id: string): Promise<Attachment> {
  const [found] = await selectAttachments(session, 'id = $1', id);
  if (found) return found;
  throw new Refusal('This table is not attached in the gateway\'s cluster. Run "ggflow iceberg attach".');
}

export async function attachmentOn(session: Session, view: string): Promise<Attachment | undefined> {
  const oid = await queryValue<string | null>(session, 'SELECT to_regclass($1)::oid::text', [view]);
  return oid === null ? undefined : (await selectAttachments(session, 'relation::oid = $1', oid))[0];
}

/** Without those whose views were dropped by hand. */
export const listAttachments = (session: Session): Promise<Attachment[]> =>
  selectAttachments(session, `relation::oid IN (SELECT oid FROM pg_class WHERE relkind = 'v') ORDER BY id`);

export function definitionOf(attachment: Attachment): AttachmentDefinition {
  const own = { id: undefined, oid: undefined, view: undefined, secret: undefined };
  return { ...attachment, ...own };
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
