// The hash of version 5 is a modulo, so a shrink also misplaces the rows that stay. Lookups by key would miss them.
import type { Session } from '../../postgres/session.js';
import type { TreeMember } from './relations.js';
import { executeOnUsersPath } from './search-path.js';

export const needsRehash = ({ legacyHash, holdsRows, partitioning }: TreeMember): boolean =>
  legacyHash && holdsRows && partitioning !== 'root';

/** Rewrites one table, without its children. Call it once the policy has its new size. */
export async function rehash(session: Session, { name, partitioning }: TreeMember): Promise<void> {
  // A leaf has no children, and version 6 refuses ONLY for it.
  const table = partitioning === 'part' ? name : `ONLY ${name}`;
  await executeOnUsersPath(session, `ALTER TABLE ${table} SET WITH (REORGANIZE = true)`);
}
