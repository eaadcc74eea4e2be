import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

const ban = (selector, message) => ({ selector, message });

const PLAIN_STATEMENTS = [
  ban('VariableDeclarator[id.type="ArrayPattern"][init.type="ArrayExpression"]', 'Declare one thing at a time.'),
  ban('AssignmentExpression[left.type="ArrayPattern"][right.type="ArrayExpression"]', 'Assign one thing at a time.'),
  ban(':not(ForStatement) > SequenceExpression', 'Write one statement for each.'),
  ban(
    'UnaryExpression[operator="void"] > :matches(LogicalExpression, AssignmentExpression, AwaitExpression)',
    'Write a statement.',
  ),
  ban(
    ':not(ExpressionStatement, ForStatement, SequenceExpression) > AssignmentExpression[operator="="]',
    'Assign in a statement of its own.',
  ),
];
const CHANGES_STATE = [
  'AssignmentExpression[left.object.name="state"]',
  'CallExpression[callee.object.object.name="state"][callee.property.name=/^(push|pop|shift|unshift|splice)$/]',
  'CallExpression[callee.property.name="assign"]',
].map((selector) => ban(selector, "A run's state changes only through transitions.ts."));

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
    rules: {
      '@typescript-eslint/switch-exhaustiveness-check': 'error',
      eqeqeq: 'error',
      'no-nested-ternary': 'error',
      'no-restricted-syntax': ['error', ...PLAIN_STATEMENTS],
    },
  },
  {
    files: ['workflows/rebalance/*.ts'],
    ignores: ['workflows/rebalance/transitions.ts'],
    rules: { 'no-restricted-syntax': ['error', ...PLAIN_STATEMENTS, ...CHANGES_STATE] },
  },
);
