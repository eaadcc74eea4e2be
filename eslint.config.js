import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

const layers = (...names) => ({
  regex: `^(\\.\\./)+(${names.join('|')})/`,
  message: 'Imports point one way: cli, workers -> workflows, activities, sandbox -> lib.',
});
const temporal = { group: ['@temporalio/*'], message: 'This layer knows nothing of Temporal.' };
const forbid = (files, ...patterns) => ({
  files,
  rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns }] },
});
const aboveLib = layers('activities', 'cli', 'sandbox', 'workers', 'workflows');

export default defineConfig(
  { ignores: ['dist', '.tools'] },
  js.configs.recommended,
  { files: ['*.js'], languageOptions: { globals: { process: 'readonly' } } },
  { files: ['test/**/*.ts'], extends: [ts.configs.recommended] },
  {
    files: ['**/*.ts'],
    ignores: ['test/**'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: { '@typescript-eslint/switch-exhaustiveness-check': 'error', eqeqeq: 'error' },
  },
  forbid(['lib/**'], aboveLib, temporal),
  forbid(['lib/topology/**'], aboveLib, temporal, {
    regex: '^(\\.\\./)+greengage/|^(pg|execa)$|^node:(fs|net|child_process)',
    message: 'The planner is pure.',
  }),
  forbid(['sandbox/**'], layers('activities', 'cli', 'workers', 'workflows'), temporal),
  forbid(['activities/**'], layers('cli', 'sandbox', 'workers'), { ...layers('workflows'), allowTypeImports: true }),
  forbid(['workflows/**'], layers('cli', 'sandbox', 'workers'), {
    regex: '^(\\.\\./)+(activities|lib/greengage)/|^node:',
    allowTypeImports: true,
    message: 'Workflow code is deterministic: import only types from here.',
  }),
  forbid(['workers/**'], layers('cli')),
);
