import type { Command } from 'commander';
import { example } from '../shared/exit.js';
import { addAlterCommand } from './alter.js';
import { addAttachCommands } from './attach.js';
import { withCatalogFlags } from './catalog-flags.js';
import { addCreateCommand } from './create.js';
import { addExportCommands } from './insert.js';
import { addInspectCommands } from './inspect.js';
import { addLoadCommand } from './load.js';
import { addRefCommand } from './ref.js';
import { addScanCommand } from './scan.js';

export function addIcebergCommands(program: Command): void {
  const iceberg = program
    .command('iceberg')
    .description('Move data between the cluster and Apache Iceberg tables.')
    .addHelpText(
      'after',
      example('ggflow iceberg create ggdb.events --like events', 'ggflow iceberg insert ggdb.events --from events'),
    );
  addCreateCommand(iceberg);
  addExportCommands(iceberg);
  addScanCommand(iceberg);
  addLoadCommand(iceberg);
  addInspectCommands(iceberg);
  addRefCommand(iceberg);
  addAlterCommand(iceberg);
  addAttachCommands(iceberg);

  // Every command added above gets the catalog flags.
  iceberg.commands.forEach(withCatalogFlags);
}
