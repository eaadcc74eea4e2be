import { groupBy } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { directoryFault, formatHostEntry, malformedNameIn, parseHostEntry, type HostEntry } from '../model/names.js';
import { linesOf, refusalAt } from './lines.js';

const MOST_DISKS = 256;

/** The entries of a flag's value or of a file, each with the means to refuse it. */
function entriesOf(text: string, source: string, separator: RegExp) {
  const isFile = /[\r\n]/.test(text);
  return linesOf(text).flatMap((line) =>
    line.text
      .split(separator)
      .map((entry) => entry.replace(/^[\s"'“”]+|[\s"'“”]+$/g, ''))
      .filter((entry) => entry !== '')
      .map((entry) => ({
        entry,
        line,
        refusal: (message: string) =>
          isFile ? refusalAt(source, line, message) : new Refusal(`${source}: ${message}`),
      })),
  );
}

/** Reads host names separated by line ends, commas or semicolons. Not by spaces, or a title would pass for hosts. */
export function parseHostList(text: string, sourceName: string): string[] {
  const entries = entriesOf(text, sourceName, /[,;\t]/);
  if (entries.length > 1 && /^(host_?(name)?s?|address(es)?)$/i.test(entries[0]!.entry)) entries.shift();
  if (entries.length === 0) throw new Refusal(`${sourceName} names no host. List at least one, such as sdw1.`);
  const hosts = new Map<string, HostEntry>();
  for (const { entry, refusal } of entries) {
    const malformed = malformedNameIn(entry);
    if (malformed !== undefined)
      throw refusal(`${JSON.stringify(malformed)} is not a host name or an IP address. Correct it.`);
    const { host, addresses } = parseHostEntry(entry);
    const earlier = hosts.get(host.toLowerCase());
    // A host may have a line for each of its addresses.
    if (earlier && !(earlier.addresses.length && addresses.length))
      throw refusal(`${host} is named twice. Name each host once.`);
    hosts.set(host.toLowerCase(), { host, addresses: [...(earlier?.addresses ?? []), ...addresses] });
  }
  return [...hosts.values()].map(formatHostEntry);
}

/** Reads the directory templates for primaries and for mirrors: on two lines, or on one line for each disk. */
export function parseDatadirs(text: string, sourceName: string): string[] {
  const example = 'such as /data/primary,/data/mirror';
  const entries = entriesOf(text, sourceName, /[,;\t]/);
  const templates = entries.map(({ entry, refusal }) => {
    const fault = directoryFault(entry);
    if (fault) throw refusal(`${JSON.stringify(entry)} ${fault}. Give two paths, ${example}.`);
    return entry;
  });
  const disks = templates.length === 2 ? [entries] : [...groupBy(entries, ({ line }) => line).values()];
  const odd = disks.find(({ length }) => length !== 2);
  if (odd || disks.length === 0) {
    throw new Refusal(
      `${sourceName} needs two directories${disks.length > 1 ? ' for each disk' : ''} and has ${odd?.length ?? 0}. Give the primaries', then the mirrors', ${example}.`,
    );
  }
  if (disks.length > MOST_DISKS)
    throw new Refusal(`${sourceName} names more than ${MOST_DISKS} disks. Give those of one host.`);
  return templates;
}
