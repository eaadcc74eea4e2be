// The layout of docs/architecture.md, as rules. A list names layers from the top down, and imports may only point down.

const LAYERS = {
  '': ['bench', 'cli', 'workers', 'sandbox', 'workflows', 'activities', 'lib'],
  'cli/': ['services', 'iceberg', 'rebalance', 'shared'],
  'workflows/': ['rebalance', 'transfer', 'shared'],
  'activities/': ['rebalance', 'transfer', 'shared'],
  'lib/': ['gateway', 'transfer', 'ledger', 'greengage', 'iceberg', 'postgres', 'topology', 'notify', 'base'],
  'lib/gateway/': ['upkeep', 'pxf', 'gpfdist', 'attached', 'statistics', 'pruning', 'shared', 'http'],
  'lib/transfer/': [
    'offload',
    'sync',
    'maintain',
    'publication',
    'load',
    'delete',
    'insert',
    'merge',
    'once',
    'writer',
    'types',
  ],
  'lib/greengage/': ['tiering', 'planning', 'preflight', 'online', 'resize', 'mirrors', 'staging', 'cluster'],
  'lib/iceberg/': [
    'maintain',
    'evolve',
    'commit',
    'write',
    'scan',
    'catalog',
    'table',
    'storage',
    'duckdb',
    'expression',
    'format',
  ],
  'lib/topology/': ['files', 'review', 'run', 'steps', 'placement', 'model'],
};

const forbid = (name, from, to) => ({ name, severity: 'error', from, to });

/** A folder may import nothing from its parent but the layers below it, so one that is not listed can serve no other. */
const downwards = Object.entries(LAYERS).flatMap(([parent, layers]) =>
  layers.map((layer, at) =>
    forbid(
      `${parent}${layer} imports only the layers below it`,
      { path: `^${parent}${layer}/` },
      { path: `^${parent}`, pathNot: `^${parent}(${layers.slice(at).join('|')})/`, dependencyTypes: ['local'] },
    ),
  ),
);

export default {
  forbidden: [
    ...downwards,
    forbid('no cycle of files', {}, { circular: true }),
    { ...forbid('no cycle of folders', {}, { circular: true }), scope: 'folder' },
    forbid('every import resolves', {}, { couldNotResolve: true }),
    forbid(
      'iceberg, topology, postgres and notify import only base',
      { path: '^lib/(iceberg|topology|postgres|notify)/' },
      { pathNot: '^lib/($1|base)/', dependencyTypes: ['local'] },
    ),
    forbid(
      'only transfer and gateway know both sides',
      { path: '^lib/(ledger|greengage)/' },
      { path: '^lib/iceberg/' },
    ),
    forbid(
      'the rebalance and transfers are apart',
      { path: '^(workflows|activities)/rebalance/' },
      { path: '/transfer/' },
    ),
    forbid('lib and the sandbox know nothing of Temporal', { path: '^(lib|sandbox)/' }, { path: '@temporalio/' }),
    forbid('the product does not know the sandbox', { path: '^workflows/' }, { path: '^sandbox/' }),
    forbid('the planner is pure', { path: '^lib/topology/' }, { path: '^(fs|net|child_process)|/(pg|execa)/' }),
    forbid(
      'workflow code is deterministic, and takes only types from activities and their libraries',
      { path: '^workflows/' },
      { pathNot: '^(workflows|lib/(base|topology)|node_modules)/', dependencyTypesNot: ['type-only'] },
    ),
  ],
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: 'node_modules' },
    enhancedResolveOptions: { exportsFields: ['exports'], conditionNames: ['import', 'require', 'node', 'default'] },
  },
};
