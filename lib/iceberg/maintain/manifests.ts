import { groupBy } from '../../base/collections.js';
import { FILES_PER_MANIFEST } from '../commit/snapshot.js';
import { liveFileCount, type ManifestFile } from '../format/manifest-list.js';

/** Half of the size that Java aims for. */
const SMALL_BYTES = 4 * 2 ** 20;

const isSmall = (manifest: ManifestFile): boolean =>
  manifest.length < SMALL_BYTES && !(liveFileCount(manifest) >= FILES_PER_MANIFEST / 2);

/** Small ones that can be joined, and those that still describe removed files, whose bounds are values of removed rows. */
export function manifestsToRewrite(manifests: readonly ManifestFile[]): ManifestFile[] {
  const untidy = manifests.filter((manifest) => isSmall(manifest) || manifest.deletedFiles);
  const kinds = groupBy(untidy, ({ specId, content }) => `${specId} ${content}`);
  return [...kinds.values()].filter((alike) => alike.length > 1 || alike[0]!.deletedFiles).flat();
}
