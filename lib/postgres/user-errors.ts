import { Refusal, codeOf, messageOf } from '../base/errors.js';

// Bad syntax, names, values or rights, and errors that users' functions raise: the same on every try.
const USERS_FAULT = /^(0A|21|22|23|25|28|2F|38|39|3D|3F|42|54|P0)/;

/** DDL fails while segments are added or removed, with the code of a missing right. */
export const metCatalogLock = (error: unknown): boolean =>
  /^(gpexpand in progress|cluster is \S+ from version \d+ to \d+), catalog changes are disallowed/.test(
    messageOf(error),
  );

/** Runs SQL that holds the user's own. */
export async function blamingUser<Result>(what: string, work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof Refusal || metCatalogLock(error) || !USERS_FAULT.test(codeOf(error) ?? '')) throw error;
    throw Object.assign(new Refusal(`${what}: ${messageOf(error)}.`), { code: codeOf(error) });
  }
}
