import { setTimeout as sleep } from 'node:timers/promises';
import { rootCause } from '@temporalio/common';
import { messageOf } from '../../lib/base/errors.js';
import { approve, choose, type RebalanceStatus } from '../../workflows/rebalance/contracts.js';
import type { RunLink } from '../shared/run-link.js';
import { queryStatus } from './link.js';
import { renderApproval, renderFailure } from './render/status.js';
import type { Terminal } from './terminal.js';

const subjectOf = ({ phase, planId, approval, failures }: RebalanceStatus): string =>
  [phase, planId, approval?.round, failures[0]?.stepId].join();

/** Asks, unless someone answers elsewhere first or the deadline comes. */
async function askWhileOpen(
  link: RunLink,
  terminal: Terminal,
  status: RebalanceStatus,
  question: string,
): Promise<string | undefined> {
  const asking = new AbortController();
  void (async () => {
    while (!asking.signal.aborted) {
      const now = await queryStatus(link);
      if (now && subjectOf(now) !== subjectOf(status)) asking.abort();
      await sleep(1000);
    }
  })();
  return terminal.ask(question, asking.signal).finally(() => asking.abort());
}

/** Puts the run's question to the person at the terminal. Returns false if they leave it waiting. */
export async function consult(link: RunLink, terminal: Terminal, status: RebalanceStatus): Promise<boolean> {
  const send = (update: Promise<string>): Promise<void> =>
    update.then(
      (reply) => terminal.say('INFO', reply),
      (error: Error) => terminal.say('WARNING', rootCause(error.cause) ?? messageOf(error)),
    );
  const { approval, failures } = status;
  if (status.phase === 'awaitingApproval' && approval) {
    terminal.print(`${renderApproval(approval)}\n`);
    const answer = await askWhileOpen(link, terminal, status, 'Swap roles now? [y/N] ');
    if (answer === undefined) return true;
    if (answer !== 'y' && answer !== 'yes') return false;
    await send(link.handle.executeUpdate(approve, { args: [{ planId: approval.planId, round: approval.round }] }));
  } else if (failures[0]) {
    const { stepId, choices } = failures[0];
    terminal.print(`${renderFailure(failures[0])}\n`);
    const choice = await askWhileOpen(
      link,
      terminal,
      status,
      `Type one of ${choices.join(', ')}, or nothing to leave it parked: `,
    );
    if (choice === '') return false;
    if (choice !== undefined) await send(link.handle.executeUpdate(choose, { args: [{ stepId, choice }] }));
  }
  return true;
}
