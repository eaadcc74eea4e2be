import { parseEnd } from '../../lib/base/time.js';
import { readTableOrder, readTarget } from '../../lib/greengage/planning/input-files.js';
import { TARGET_KEYS, type RebalanceInput } from '../../workflows/rebalance/contracts.js';
import { parseRebalanceInput } from '../../workflows/rebalance/input.js';

/** Checks the flags, and makes them a workflow input that depends on nothing in this terminal. */
export async function requestOf(flags: object): Promise<RebalanceInput> {
  const input = parseRebalanceInput(flags);
  if (input.tableOrder) await readTableOrder(input.tableOrder);
  const rest = Object.fromEntries(Object.entries(input).filter(([key]) => !TARGET_KEYS.includes(key)));
  const end = input.end === undefined ? undefined : new Date(parseEnd(input.end, Date.now())).toISOString();
  return parseRebalanceInput({ ...rest, ...(await readTarget(input)), end });
}
