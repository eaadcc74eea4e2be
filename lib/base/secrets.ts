/** A shorter one would be found by chance, and the gaps that it left would give it away. */
const SHORTEST = 4;

/** A server may quote the request in its complaint, and the complaint goes into logs and Temporal's history. */
export function withoutSecrets(text: string, secrets: readonly (string | undefined)[]): string {
  const spellings = secrets.flatMap((secret = '') => [secret, encodeURIComponent(secret)]);
  return spellings
    .filter((secret) => secret.length >= SHORTEST)
    .sort((left, right) => right.length - left.length)
    .reduce((rest, secret) => rest.replaceAll(secret, '[hidden]'), text);
}
