import { expect, test } from '@jest/globals';
import { Refusal } from '../../../lib/base/errors.js';
import { blamingUser } from '../../../lib/postgres/user-errors.js';

const failWith = (code, message) =>
  blamingUser('It failed', () => Promise.reject(Object.assign(new Error(message), { code }))).catch((error) => error);

test('a missing right is refused', async () => {
  expect(await failWith('42501', 'permission denied for relation orders')).toBeInstanceOf(Refusal);
});

test.each([
  ['42501', 'gpexpand in progress, catalog changes are disallowed.'],
  ['42501', 'cluster is expaneded from version 0 to 1, catalog changes are disallowed'],
  ['42501', 'cluster is expanded from version 0 to 1, catalog changes are disallowed'],
])('%s "%s" is left to be tried again', async (code, message) => {
  const error = await failWith(code, message);
  expect(error).not.toBeInstanceOf(Refusal);
  expect(error.message).toBe(message);
});
