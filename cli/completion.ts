// The script holds the whole tree of commands, because starting ggflow for each press of Tab would be slow.
import { Argument, type Command } from 'commander';
import { shellQuote } from '../lib/base/shell.js';
import { example } from './shared/flags.js';

/** For each place on a command line, the words that may come next. A flag's value without choices has none. */
function wordsAfter(command: Command, path: string): (readonly [place: string, words: readonly string[]])[] {
  const help = command.createHelp();
  const options = help.visibleOptions(command);
  const words = [
    ...help.visibleCommands(command).map((each) => each.name()),
    ...command.registeredArguments.flatMap(({ argChoices }) => argChoices ?? []),
    ...options.flatMap(({ long }) => long ?? []),
  ];
  const values = options
    .filter(({ required }) => required)
    .flatMap(({ short, long, argChoices = [] }) =>
      [short, long].flatMap((flag) => (flag ? [[`${path} ${flag}`, argChoices] as const] : [])),
    );
  return [[path, words], ...values, ...command.commands.flatMap((each) => wordsAfter(each, `${path} ${each.name()}`))];
}

function bashScript(program: Command): string {
  const cases = wordsAfter(program, 'ggflow').map(
    ([place, words]) => `    ${shellQuote(place)}) words=${shellQuote(words.join(' '))} ;;`,
  );
  return `_ggflow_words() {
  case $1 in
${cases.join('\n')}
    *) return 1 ;;
  esac
}

_ggflow() {
  local place=ggflow words word at current=\${COMP_WORDS[COMP_CWORD]} previous=\${COMP_WORDS[COMP_CWORD-1]}
  [[ \${COMP_WORDS[0]} == *ggrebalance ]] && place='ggflow rebalance'
  for ((at = 1; at < COMP_CWORD; at++)); do
    word=\${COMP_WORDS[at]}
    [[ $word != -* ]] && _ggflow_words "$place $word" && place="$place $word"
  done
  # Bash makes three words of --flag=value.
  [[ $previous == = ]] && previous=\${COMP_WORDS[COMP_CWORD-2]}
  [[ $current == = ]] && current=
  [[ $previous == -* ]] && _ggflow_words "$place $previous" || _ggflow_words "$place"
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}

complete -o default -F _ggflow ggflow ggrebalance`;
}

const ZSH_PRELUDE = `(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
autoload -Uz bashcompinit && bashcompinit
`;

export function addCompletionCommand(program: Command): void {
  program
    .command('completion')
    .description('Print the script that completes the commands and flags of ggflow and ggrebalance.')
    .addArgument(new Argument('<shell>').choices(['bash', 'zsh']))
    .addHelpText('after', example('source <(ggflow completion bash)'))
    .action((shell: string) => console.log((shell === 'zsh' ? ZSH_PRELUDE : '') + bashScript(program)));
}
