// The command line's tree of commands, as built.
import { built } from './rig.js';

const { ggflowProgram } = await import(built('cli/program.js'));

export const commandTree = (command = ggflowProgram()) => [
  command,
  ...command.commands.flatMap((each) => commandTree(each)),
];

export const pathOf = (command) => (command.parent ? `${pathOf(command.parent)} ${command.name()}` : command.name());

export function helpOf(command) {
  let help = '';
  command.configureOutput({ writeOut: (text) => (help += text), getOutHelpWidth: () => 120 }).outputHelp();
  return help;
}
