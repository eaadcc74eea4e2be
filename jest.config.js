process.env.AWS_EC2_METADATA_DISABLED = 'true';

const common = {
  testEnvironment: 'node',
  extensionsToTreatAsEsm: ['.ts'],
  moduleNameMapper: { '^(\\.{1,2}/.*)\\.js$': '$1' },
  transform: { '\\.ts$': ['ts-jest', { useESM: true, diagnostics: false }] },
  roots: ['<rootDir>/test'],
};
const project = (displayName, ...folders) => ({
  ...common,
  displayName,
  testMatch: folders.map((folder) => `<rootDir>/test/${folder}/**/*.test.ts`),
});

export default {
  testTimeout: 900_000,
  projects: [
    project('unit', 'unit'),
    // Scenarios run on the sandbox, or on the real cluster that the environment names.
    project('scenarios', 'scenarios'),
    project('iceberg', 'iceberg'),
    project('gateway', 'gateway'),
    project('interop', 'interop'),
    project('sandbox', 'sandbox'),
    project('cluster', 'cluster'),
    project('chaos', 'chaos'),
    project('install', 'install'),
    project('browser', 'browser'),
  ],
};
