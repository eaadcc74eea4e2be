import { flagOf, parseInput, refusal } from '../shared/validation.js';
import { TARGET_KEYS, rebalanceInput, type RebalanceInput } from './contracts.js';

const EXCLUSIONS: readonly (readonly [string, readonly string[]])[] = [
  ['duration', ['end']],
  ['clean', [...TARGET_KEYS, 'plan', 'rollback', 'showPlan']],
  ['rollback', [...TARGET_KEYS, 'plan', 'showPlan']],
  ['plan', TARGET_KEYS],
  ['detailedProgress', ['simpleProgress', 'noProgress']],
  ['simpleProgress', ['noProgress']],
  ['verbose', ['quiet']],
];

export function parseRebalanceInput(raw: unknown): RebalanceInput {
  const input = parseInput(rebalanceInput, raw);
  const given = new Set(
    Object.entries(input).flatMap(([key, value]) => (value === undefined || value === false ? [] : key)),
  );
  for (const [key, rivals] of EXCLUSIONS) {
    const rival = given.has(key) && rivals.find((other) => given.has(other));
    if (rival) throw refusal(`${flagOf(key)} cannot be used with ${flagOf(rival)}. Drop one of them.`);
  }
  if (input.maxRate && input.moveMethod === 'gprecoverseg') {
    throw refusal(
      '--max-rate limits only staged copies, since gprecoverseg has no such limit. Use --move-method staged.',
    );
  }
  return input;
}
