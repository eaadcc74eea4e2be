import type { Command } from 'commander';
import { withCatalogFlags } from './catalog-flags.js';
import { addCreateCommand } from './create.js';
import { addExportCommands } from './export.js';

export function addIcebergCommands(program: Command): void {
  const iceberg = program.command('iceberg').description('Move data between the cluster and Apache Iceberg tables.');
  addCreateCommand(iceberg);
  addExportCommands(iceberg);

  // Every command added above gets the catalog flags.
  iceberg.commands.forEach(withCatalogFlags);
}
