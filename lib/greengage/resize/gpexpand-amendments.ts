// Python that changes two steps of gpexpand's set-up, which work only on a quiet cluster.
import { MARK } from '../cluster/coordinator-config.js';
import type { Dialect } from '../cluster/dialect.js';

/**
 * The set-up ends by listing every table for a phase that we never run. On the way it locks each partitioned table against
 * all use, with no timeout, so readers would queue behind it and a report. This gives that step no database to visit.
 */
const SKIP_TABLES = `
    catalog = sys.modules['gppylib.db.catalog']
    list_databases = catalog.getDatabaseList
    catalog.getDatabaseList = lambda conn: [] if caller() == 'prepare_schema' else list_databases(conn)`;

/**
 * New segments start from a base backup of the coordinator. On version 7 a segment cannot replay a two-phase commit of the
 * coordinator's, and any write during the backup leaves one. So the copy is first recovered as what it is, alone and with no
 * network. Its last checkpoint would still list the commits that were under way, so it then gets a fresh one.
 */
const RECOVER_TEMPLATE = `
    backup = sys.modules['gppylib.commands.pg'].PgBaseBackup
    take_backup = backup.run
    def take_and_recover(self, *args, **named):
        take_backup(self, *args, **named)
        if caller() != '_create_template': return
        folder = sys._getframe(1).f_locals['self'].tempDir
        subprocess.run(['sed', '-i', '/${MARK}/d', folder + '/postgresql.conf'], check=True)
        settings = ['gp_role=utility', 'gp_contentid=-1', 'archive_mode=off', 'shared_buffers=32MB', 'shared_preload_libraries=',
                    'gp_resource_manager=queue']
        subprocess.run(['postgres', '--single', '-D', folder] + ['-c' + each for each in settings] + ['template1'], input=b'', check=True)
        subprocess.run(['pg_resetwal', folder], input=b'yes\\n', check=True)
    backup.run = take_and_recover`;

/** For a utility's `prelude`. gpexpand's modules cannot be imported that early, but are there by its first connection. */
export const gpexpandAmendments = ({ replaysCoordinatorCommits }: Dialect): string => `import subprocess, sys
caller = lambda: sys._getframe(2).f_code.co_name
def amend_gpexpand():${SKIP_TABLES}${replaysCoordinatorCommits ? '' : RECOVER_TEMPLATE}
def amended(options, amend=amended, pending=[amend_gpexpand]):
    if pending and hasattr(sys.modules['__main__'], 'SegmentTemplate'): pending.pop()()
    return amend(options)`;
