import type { Command } from 'commander';
import { example } from '../shared/flags.js';
import { withCatalogFlags } from './flags.js';
import { addCatalogCommands, addDeleteCommand, addMaintainCommand } from './maintain-commands.js';
import { addOffloadCommands } from './offload-commands.js';
import { addSyncCommand } from './sync-commands.js';
import { addAlterCommand, addInspectCommands, addRefCommand, addScanCommand } from './table-commands.js';
import { addAttachCommands, addCreateCommand, addInsertCommands, addLoadCommand } from './transfer-commands.js';

export function addIcebergCommands(program: Command): void {
  const iceberg = program
    .command('iceberg')
    .description('Move data between the cluster and Apache Iceberg tables.')
    .addHelpText(
      'after',
      example('ggflow iceberg create ggdb.events --like events', 'ggflow iceberg insert ggdb.events --from events'),
    );
  addCreateCommand(iceberg);
  addInsertCommands(iceberg);
  addDeleteCommand(iceberg);
  addSyncCommand(iceberg);
  addOffloadCommands(iceberg);
  addScanCommand(iceberg);
  addLoadCommand(iceberg);
  addInspectCommands(iceberg);
  addRefCommand(iceberg);
  addAlterCommand(iceberg);
  addMaintainCommand(iceberg);
  addCatalogCommands(iceberg);
  addAttachCommands(iceberg);

  // Every command added above gets the catalog flags.
  iceberg.commands.forEach(withCatalogFlags);
}
