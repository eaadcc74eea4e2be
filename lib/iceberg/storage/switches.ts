import { Refusal } from '../../base/errors.js';
import type { Properties } from '../format/metadata.js';

const ON = ['true', 'yes', 'on', 'y', 't', '1'];
const OFF = ['false', 'no', 'off', 'n', 'f', '0'];

/** The first of these keys that is set, in any of PyIceberg's spellings. A misspelt value must not pass for "off". */
export function switchOf(properties: Properties, ...keys: string[]): boolean | undefined {
  const key = keys.find((each) => properties[each] !== undefined);
  if (key === undefined) return undefined;
  const value = properties[key]!.trim().toLowerCase();
  if (!ON.includes(value) && !OFF.includes(value)) throw new Refusal(`The key ${key} must be true or false.`);
  return ON.includes(value);
}
