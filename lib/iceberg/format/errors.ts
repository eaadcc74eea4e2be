import { Refusal } from '../../base/errors.js';

/** The commit did not apply, and never will: another came first. Load the table again and retry. */
export class CommitConflict extends Error {
  override readonly name = 'CommitConflict';
}

/** The commit may have applied, or may yet. Delete nothing, and look for it in the table. */
export class CommitUnknown extends Error {
  override readonly name = 'CommitUnknown';
}

export class NoSuchTable extends Refusal {}

export class TableExists extends Refusal {}

/** A file of a table is missing, truncated or corrupt. Reading it again will not help. */
export class BrokenFile extends Error {
  override readonly name = 'BrokenFile';

  constructor(
    readonly location: string,
    problem: string,
    nextStep = 'Restore the file, or read a snapshot that does not use it.',
  ) {
    super(`${location} ${problem}. ${nextStep}`);
  }
}

export class MissingFile extends BrokenFile {
  constructor(location: string) {
    super(location, 'is missing');
  }
}

/** The newest metadata file is gone, and the one before it has older rows. */
export class MissingVersion extends BrokenFile {
  constructor(location: string) {
    super(
      location,
      'is missing, though version-hint.text says that it was committed',
      'Restore the file. To give up that commit and its rows, delete version-hint.text.',
    );
  }
}
