// The first cell of every inserted row: the insert's id, and a signature that only the attachment's secret can make.
import { createHash, timingSafeEqual } from 'node:crypto';

const ID_LENGTH = 32;
const SIGNATURE_LENGTH = 20;
export const TAG_LENGTH = ID_LENGTH + SIGNATURE_LENGTH;

// md5 is the one digest that a stock server has. Nested under a secret, as in HMAC, its collisions are of no use.
export const tagSql = (id: string, secret: string): string =>
  `${id} || left(md5(${secret} || md5(${secret} || ${id})), ${SIGNATURE_LENGTH})`;

const md5 = (text: string): string => createHash('md5').update(text).digest('hex');

/** The insert's id, unless the tag is forged. */
export function verifyTag(tag: string, secret: string): string | undefined {
  if (tag.length !== TAG_LENGTH || /[^\da-f]/.test(tag)) return undefined;
  const id = tag.slice(0, ID_LENGTH);
  const expected = id + md5(secret + md5(secret + id)).slice(0, SIGNATURE_LENGTH);
  return timingSafeEqual(Buffer.from(tag), Buffer.from(expected)) ? id : undefined;
}
