import type { DataFile } from '../format/manifest.js';
import type { Properties, Snapshot } from '../format/metadata.js';
import { partitionKey } from '../format/partition.js';

/** Each total, with the names of what is added to it and taken from it. */
const TOTALS = {
  'data-files': 'deleted',
  records: 'deleted',
  'files-size': 'removed',
  'delete-files': 'removed',
  'position-deletes': 'removed',
  'equality-deletes': 'removed',
} as const;

type Amounts = Partial<Record<keyof typeof TOTALS, number>>;

const amountsOf = ({ content, recordCount, sizeInBytes }: DataFile): Amounts =>
  content === 'data'
    ? { 'data-files': 1, records: recordCount, 'files-size': sizeInBytes }
    : { 'delete-files': 1, [content]: recordCount, 'files-size': sizeInBytes };

/** Adds up what a snapshot changes, in the terms that Iceberg's engines show. */
export function summaryTally() {
  const sides: Record<'added' | 'removed', Amounts> = { added: {}, removed: {} };
  const partitions = new Set<string>();
  const { added, removed } = sides;

  function operation(): string {
    const deletes = removed['data-files'] || removed['delete-files'] || added['delete-files'];
    if (!deletes) return 'append';
    return added['data-files'] ? 'overwrite' : 'delete';
  }

  return {
    isEmpty: (): boolean => partitions.size === 0,
    count(side: keyof typeof sides, file: DataFile): void {
      partitions.add(partitionKey(file.specId, file.partition));
      for (const [name, amount] of Object.entries(amountsOf(file)) as [keyof Amounts, number][])
        sides[side][name] = (sides[side][name] ?? 0) + amount;
    },
    summary(parent: Snapshot | undefined): Properties {
      const summary: Record<string, string> = {
        operation: operation(),
        'changed-partition-count': String(partitions.size),
      };
      for (const [name, verb] of Object.entries(TOTALS) as [keyof Amounts, string][]) {
        const gain = added[name] ?? 0;
        const loss = removed[name] ?? 0;
        if (gain) summary[`added-${name}`] = String(gain);
        if (loss) summary[`${verb}-${name}`] = String(loss);
        // A total that the parent lacks stays unknown.
        const total = Number(parent ? parent.summary?.[`total-${name}`] : 0) + gain - loss;
        if (total >= 0) summary[`total-${name}`] = String(total);
      }
      return summary;
    },
  };
}
