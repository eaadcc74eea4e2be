// Giving a view other columns. The server can only add some. For any other change the view is made anew, and so is every
// view that stands on it, each with its owner, grants, options, comments, defaults, rules and triggers.
import { Refusal, messageOf } from '../../base/errors.js';
import { copyGrants } from '../../greengage/tiering/tables.js';
import { viewOptionsSql } from '../../postgres/relations.js';
import { escapeIdentifier, type Session } from '../../postgres/session.js';

export interface Dependent {
  readonly oid: number;
  readonly schema: string;
  /** With the schema. */
  readonly name: string;
  readonly owner: string;
}

interface Recipe extends Dependent {
  readonly select: string;
  readonly options: string[] | null;
  readonly extras: readonly { readonly column: string | null; readonly sql: string }[];
}

const DESCRIBE = `
  SELECT c.oid, quote_ident(nspname) AS schema, c.oid::regclass::text AS name, quote_ident(pg_get_userbyid(relowner)) AS owner
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace`;

const USERS = `${DESCRIBE}
   WHERE relkind = 'v' AND relpersistence <> 't' AND c.oid <> ALL ($2::oid[]) AND c.oid IN (
     SELECT ev_class FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
      WHERE refclassid = 'pg_class'::regclass AND refobjid = $1 AND rulename = '_RETURN')`;

const EXTRAS = `
  SELECT attname AS column, format('COMMENT ON %s IS %L', coalesce('COLUMN ' || $2::text || '.' || quote_ident(attname), 'VIEW ' || $2), description) AS sql
    FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
   WHERE classoid = 'pg_class'::regclass AND objoid = $1
  UNION ALL SELECT attname, format('ALTER VIEW %s ALTER %I SET DEFAULT %s', $2, attname, pg_get_expr(adbin, adrelid))
    FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE adrelid = $1
  UNION ALL SELECT NULL, pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = $1 AND rulename <> '_RETURN'
  UNION ALL SELECT NULL, pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = $1`;

/** The view, and then those that stand on it. Each comes after all that it uses. */
export async function withDependents(session: Session, oid: number): Promise<Dependent[]> {
  const found: Dependent[] = [];
  const seen = new Set<number>();
  async function visit(view: Dependent): Promise<void> {
    seen.add(view.oid);
    for (const user of await session.query<Dependent>(USERS, [view.oid, [...seen]]))
      if (!seen.has(user.oid)) await visit(user);
    found.unshift(view);
  }
  await visit((await session.query<Dependent>(`${DESCRIBE} WHERE c.oid = $1`, [oid]))[0]!);
  return found;
}

/** LOCK TABLE takes no view. The outermost comes first, as it does for a query. */
export async function lockViews(session: Session, views: readonly Dependent[]): Promise<void> {
  for (const { name, owner } of views.toReversed()) await session.execute(`ALTER TABLE ${name} OWNER TO ${owner}`);
}

/** `names` has the new name, if any, for each of the view's columns. Other views and grants follow by themselves. */
export async function renameColumns(
  session: Session,
  view: string,
  names: readonly (string | undefined)[],
): Promise<void> {
  const present = await columnsOf(session, view);
  const changed = present.flatMap((from, at) => {
    // A dropped column may have to give up its name.
    const to = names[at] ?? (names.includes(from) ? `${from.slice(0, 12)} (dropped ${at})` : from);
    return to === from ? [] : { from, to, meanwhile: `ggflow_renamed_${at}` };
  });
  const rename = (from: string, to: string) =>
    session.execute(`ALTER TABLE ${view} RENAME ${escapeIdentifier(from)} TO ${escapeIdentifier(to)}`);
  for (const { from, meanwhile } of changed) await rename(from, meanwhile);
  for (const { meanwhile, to } of changed) await rename(meanwhile, to);
}

const columnsOf = async (session: Session, view: string): Promise<string[]> =>
  (
    await session.query<{ name: string }>(
      'SELECT attname AS name FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 ORDER BY attnum',
      [view],
    )
  ).map(({ name }) => name);

async function recipeOf(session: Session, view: Dependent): Promise<Recipe> {
  const [found] = await session.query<Pick<Recipe, 'select' | 'options'>>(
    'SELECT pg_get_viewdef(oid) AS select, reloptions AS options FROM pg_class WHERE oid = $1',
    [view.oid],
  );
  return { ...view, ...found!, extras: await session.query(EXTRAS, [view.oid, view.name]) };
}

const asideName = ({ oid }: Dependent): string => `ggflow_replaced_${oid}`;

/** Gives the first of the views the definition `select`. Call in a transaction that has locked them. */
export async function recreateViews(session: Session, views: readonly Dependent[], select: string): Promise<void> {
  // Constants must be printed exactly.
  await session.execute('SET LOCAL extra_float_digits = 3');
  const recipes: Recipe[] = [];
  for (const view of views) recipes.push(await recipeOf(session, view));
  // Without CASCADE, a drop fails on whatever else depends on them, such as a materialized view.
  await session.execute(`SAVEPOINT trial; DROP VIEW ${views.map(({ name }) => name).join(', ')}; ROLLBACK TO trial`);
  for (const view of views) await session.execute(`ALTER VIEW ${view.name} RENAME TO ${asideName(view)}`);
  const carry = (name: string, sql: string) =>
    session.execute(sql).catch((error: unknown) => {
      throw new Refusal(`${name} does not fit the new columns: ${messageOf(error)}. Change or drop it first.`);
    });
  for (const [at, recipe] of recipes.entries()) {
    const { name, options, owner, schema } = recipe;
    await carry(name, `CREATE VIEW ${name} AS ${at === 0 ? select : recipe.select}`);
    if (options) await carry(name, viewOptionsSql(name, ...options));
    await session.execute(`ALTER VIEW ${name} OWNER TO ${owner}`);
    await copyGrants(session, `${schema}.${asideName(recipe)}`, name);
  }
  for (const { name, extras } of recipes) {
    const columns = await columnsOf(session, name);
    for (const { column, sql } of extras) if (column === null || columns.includes(column)) await carry(name, sql);
  }
  await session.execute(`DROP VIEW ${views.map((view) => `${view.schema}.${asideName(view)}`).join(', ')}`);
}
