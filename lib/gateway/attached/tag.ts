// The first cell of every inserted row: the insert's id, and a signature that only the attachment's secret can make.
import { createHash, timingSafeEqual } from 'node:crypto';

export const ID_LENGTH = 32;
const SIGNATURE_LENGTH = 20;
export const TAG_LENGTH = ID_LENGTH + SIGNATURE_LENGTH;

// md5 is the one digest that a stock server has. Nested under a secret, as in HMAC, its collisions are of no use.
export const tagSql = (id: string, secret: string): string =>
  `${id} || left(md5(${secret} || md5(${secret} || ${id})), ${SIGNATURE_LENGTH})`;

const DELETING = ' delete';

/** What signs the tag of a delete. */
export const deletingSecret = (secret: string): string => secret + DELETING;
export const deletingSecretSql = (secret: string): string => `(${secret} || '${DELETING}')`;

/** The id that the start of a body claims, signed or not. */
export const claimedId = (body: Buffer): string | undefined =>
  /^[\da-f]{32}$/.exec(body.toString('latin1', 0, ID_LENGTH))?.[0];

const md5 = (text: string): string => createHash('md5').update(text).digest('hex');

/** The insert's id, unless the tag is forged. */
export function verifyTag(tag: string, secret: string): string | undefined {
  if (tag.length !== TAG_LENGTH || /[^\da-f]/.test(tag)) return undefined;
  const id = tag.slice(0, ID_LENGTH);
  const expected = id + md5(secret + md5(secret + id)).slice(0, SIGNATURE_LENGTH);
  return timingSafeEqual(Buffer.from(tag), Buffer.from(expected)) ? id : undefined;
}
