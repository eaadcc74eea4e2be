// Loaded into the worker through NODE_OPTIONS. Adds GENERATED_TABLES empty tables to those that the sandbox has.
import process from 'node:process';

const FIRST_OID = 3e9;

if (process.argv[1]?.endsWith('local-worker.js')) {
  const { sandboxTables } = await import('../../../dist/sandbox/tables.js');
  const { pending, resize } = sandboxTables;
  const left = new Set(Array.from({ length: Number(process.env.GENERATED_TABLES) }, (_, index) => FIRST_OID + index));
  sandboxTables.pending = async (cluster, session, target) => {
    const [{ name }] = await session.query('SELECT current_database() AS name');
    const generated =
      name === 'postgres' && target.direction === 'shrink'
        ? [...left].map((oid) => ({ oid, name: `generated_${oid}`, bytes: 8192 }))
        : [];
    return [...(await pending(cluster, session, target)), ...generated];
  };
  sandboxTables.resize = async (cluster, session, oid, ...rest) =>
    left.delete(oid) ? { state: 'done' } : resize(cluster, session, oid, ...rest);
}
