process.env.AWS_EC2_METADATA_DISABLED = 'true';

const common = {
  testEnvironment: 'node',
  extensionsToTreatAsEsm: ['.ts'],
  moduleNameMapper: { '^(\\.{1,2}/.*)\\.js$': '$1' },
  transform: { '\\.ts$': ['ts-jest', { useESM: true, diagnostics: false }] },
  roots: ['<rootDir>/test'],
};
const project = (displayName, pattern) => ({
  ...common,
  displayName,
  testMatch: [`<rootDir>/test/${pattern}`],
});
const suite = (name) => project(name, `${name}/**/*.test.ts`);

/** These folders mirror the source. */
const MIRROR = '{activities,cli,lib,sandbox,workers,workflows}';

export default {
  testTimeout: 900_000,
  projects: [
    project('unit', `${MIRROR}/**/!(*.integration).test.ts`),
    // These start servers or read whole tables, and need no cluster.
    project('integration', `${MIRROR}/**/*.integration.test.ts`),
    // Scenarios run on the sandbox, or on the real cluster that the environment names.
    project('scenarios', 'scenarios/{rebalance,transfer}/*.test.ts'),
    project('sandbox-only', 'scenarios/sandbox-only/*.test.ts'),
    ...['browser', 'chaos', 'cluster', 'install', 'interop', 'upgrade'].map(suite),
  ],
};
