import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));

/** Runs a source file in java/ against the jars that `make test-interop` fetched. */
export const java = (program, ...args) =>
  execa('java', [
    '-XX:TieredStopAtLevel=1',
    '-cp',
    `${path('../../.tools/iceberg-java')}/*`,
    path(`java/${program}.java`),
    ...args,
  ]);
