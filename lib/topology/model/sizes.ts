import { range, sum } from '../../base/collections.js';
import type { Survey } from './plan.js';

/** Space set aside for data on its way to a host: its size and a tenth more. */
export const withMargin = (bytes: number): number => bytes + Math.ceil(bytes / 10);

/** The size of one copy of each content once the tables are spread over `to` contents instead of `from`. */
export function sizesAfterResize(survey: Survey, from: number, to: number): (content: number) => number | undefined {
  const sizes = survey.bytesByContent;
  if (!sizes?.size) return () => undefined;
  // A shrink deals out the rows of the contents that go; an expand takes an equal part of each for the new ones.
  const dealt = range(from).filter((content) => to > from || content >= to);
  const share = sum(dealt.map((content) => sizes.get(content) ?? 0)) / to;
  return (content) => {
    if (content >= from) return Math.ceil(share);
    const size = sizes.get(content);
    return size === undefined ? undefined : Math.ceil(to > from ? (size * from) / to : size + share);
  };
}
