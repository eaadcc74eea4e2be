import { Refusal } from '../../base/errors.js';
import { formatNamespace, type Catalog, type Namespace, type TableName } from './catalog.js';

export interface ListedNamespace {
  readonly namespace: Namespace;
  readonly tables: readonly TableName[];
}

const byCodeUnits = (left: string, right: string): number => Number(left > right) - Number(left < right);

/** A namespace and all below it, or else the whole catalog, in the order of their names. */
export async function listCatalog(catalog: Catalog, root: Namespace = []): Promise<ListedNamespace[]> {
  const listed: ListedNamespace[] = [];
  if (root.length > 0) {
    const tables = await catalog.listTables(root);
    listed.push({ namespace: root, tables: tables.toSorted((left, right) => byCodeUnits(left.name, right.name)) });
  }
  const children = await catalog.listNamespaces(root).catch((error: unknown) => {
    // Some REST servers have one level, and turn the question down.
    if (root.length > 0 && error instanceof Refusal) return [];
    throw error;
  });
  for (const child of children.toSorted((left, right) => byCodeUnits(left.at(-1)!, right.at(-1)!)))
    listed.push(...(await listCatalog(catalog, child)));
  return listed;
}

/** As `listCatalog`, and refuses a namespace that is not there. */
export async function listNamespace(catalog: Catalog, namespace: Namespace): Promise<ListedNamespace[]> {
  const listed = await listCatalog(catalog, namespace);
  if (listed.length > 1 || listed[0]!.tables.length > 0) return listed;
  const siblings = await catalog.listNamespaces(namespace.slice(0, -1));
  if (siblings.some((each) => each.at(-1) === namespace.at(-1))) return listed;
  throw new Refusal(
    `There is no namespace ${formatNamespace(namespace)} in the catalog ${catalog.label}. Check the name and --catalog.`,
  );
}
