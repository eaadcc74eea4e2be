// How deep a column's type may be. DuckDB's work to prepare a query doubles with each list or map around another.
import { Refusal } from '../../base/errors.js';
import { childrenOf, isPrimitive, type Type } from '../format/types.js';

const MOST_LEVELS = 64;
/** Counting the lists and maps around it. A map's entries take several times the work of a list's. */
const DEEPEST = { list: 12, map: 8 };

function faultOf(type: Type, levels = 1, around = 0): string | undefined {
  if (isPrimitive(type)) return undefined;
  if (levels > MOST_LEVELS) return `is nested more than ${MOST_LEVELS} deep`;
  if (type.type !== 'struct' && ++around > DEEPEST[type.type])
    return `has a ${type.type} within ${DEEPEST[type.type]} or more lists and maps`;
  return childrenOf(type).reduce<string | undefined>(
    (found, child) => found ?? faultOf(child.type, levels + 1, around),
    undefined,
  );
}

export function refuseDeepNesting(name: string, type: Type): void {
  const fault = faultOf(type);
  if (fault) throw new Refusal(`Column ${name} ${fault}, which is too deep to read. Leave it out with --select.`);
}
