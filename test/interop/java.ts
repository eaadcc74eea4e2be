import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));

const OPENED = [
  'java.lang',
  'java.lang.invoke',
  'java.net',
  'java.nio',
  'java.util',
  'sun.nio.ch',
  'sun.util.calendar',
];

const run = (jars, source, args, options = {}) =>
  execa(
    'java',
    [
      ...['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-Xmx2g', '-Duser.timezone=UTC'],
      ...OPENED.map((name) => `--add-opens=java.base/${name}=ALL-UNNAMED`),
      ...(options.cwd ? [`-Djava.io.tmpdir=${options.cwd}`, `-Djava.security.krb5.conf=${options.cwd}/krb5.conf`] : []),
      // Hadoop looks on the class path for its site files.
      ...['-cp', `${options.cwd ? `${options.cwd}:` : ''}${path(`../../.tools/${jars}`)}/*`, path(source), ...args],
    ],
    options,
  );

/** Runs a source file in java/ against the jars that `make test-interop` fetched. */
export const java = (program, ...args) => run('iceberg-java', `java/${program}.java`, args);

/** Gives an order to a program that was started. */
export async function post(url, body) {
  const response = await fetch(url, { method: 'POST', body });
  const text = await response.text();
  if (!response.ok) throw new Error(`${text.slice(0, 3000)}\nin: ${body?.slice(0, 500)}`);
  return text;
}

/** Starts a program that keeps its files in `folder`, and waits for its first line, which is JSON. */
export async function startJava(jars, program, folder, ...args) {
  const options = { cwd: folder, env: { SPARK_LOCAL_IP: '127.0.0.1' } };
  const child = run(jars, `${program}.java`, [folder, ...args], options);
  const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), child]);
  return { ...JSON.parse(line), stop: () => (child.kill('SIGKILL'), child.catch(() => undefined)) };
}
