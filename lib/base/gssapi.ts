// The client's half of GSS-API (RFC 2744), from the machine's own MIT Kerberos library, which does all the cryptography.
// koffi calls it with no code to compile. Importing this module fails if either is missing.
import koffi from 'koffi';

type Handle = bigint | null;
/** A pointer to one value, which C fills in. */
type Cell<Value> = [Value];
type Argument = unknown;

interface OwnedBuffer {
  length: number;
  value: Handle;
}

/** The default of 128 KiB is little for the C library's name lookups. */
const STACK_BYTES = 2 ** 20;
if (koffi.config().async_stack_size !== STACK_BYTES) koffi.config({ async_stack_size: STACK_BYTES });
const library = koffi.load('libgssapi_krb5.so.2');

const HANDLE = 'void *';
const NUMBER = 'uint32_t';
const HANDLE_CELL = koffi.inout(koffi.pointer(HANDLE));
const NUMBER_CELL = koffi.inout(koffi.pointer(NUMBER));
const BUFFER = koffi.pointer(koffi.struct({ length: 'size_t', value: HANDLE }));
const BUFFER_CELL = koffi.inout(BUFFER);
const OID = koffi.pointer(koffi.struct({ length: NUMBER, elements: HANDLE }));
const OID_SET = koffi.pointer(koffi.struct({ count: 'size_t', elements: OID }));
const SETTING = koffi.pointer(koffi.struct({ key: 'str', value: 'str' }));
const SETTINGS = koffi.pointer(koffi.struct({ count: NUMBER, elements: SETTING }));

/** Each returns a major status, and takes a cell for the minor one before the parameters that are listed. */
const declare = (name: string, ...parameters: Parameters<typeof koffi.pointer>[1][]) =>
  library.func(`gss_${name}`, NUMBER, [NUMBER_CELL, ...parameters]);

const gss = {
  importName: declare('import_name', BUFFER, OID, HANDLE_CELL),
  displayName: declare('display_name', HANDLE, BUFFER_CELL, HANDLE),
  displayStatus: declare('display_status', NUMBER, 'int', OID, NUMBER_CELL, BUFFER_CELL),
  acquire: declare('acquire_cred_from', HANDLE, NUMBER, OID_SET, 'int', SETTINGS, HANDLE_CELL, HANDLE, NUMBER_CELL),
  inquire: declare('inquire_cred', HANDLE, HANDLE_CELL, NUMBER_CELL, HANDLE, HANDLE),
  step: declare(
    'init_sec_context',
    ...[HANDLE, HANDLE_CELL, HANDLE, OID, NUMBER, NUMBER, HANDLE, BUFFER],
    ...[HANDLE, BUFFER_CELL, NUMBER_CELL, HANDLE],
  ),
  wrap: declare('wrap', HANDLE, 'int', NUMBER, BUFFER, NUMBER_CELL, BUFFER_CELL),
  unwrap: declare('unwrap', HANDLE, BUFFER, BUFFER_CELL, NUMBER_CELL, HANDLE),
  releaseBuffer: declare('release_buffer', BUFFER_CELL),
  releaseName: declare('release_name', HANDLE_CELL),
  releaseCredential: declare('release_cred', HANDLE_CELL),
  deleteContext: declare('delete_sec_context', HANDLE_CELL, HANDLE),
};
type GssFunction = (typeof gss)['wrap'];

const oidOf = (hex: string) => ({ length: hex.length / 2, elements: Buffer.from(hex, 'hex') });

const MECHANISMS = { kerberos: oidOf('2a864886f712010202'), spnego: oidOf('2b0601050502') };
const NAME_TYPES = { principal: oidOf('2a864886f71201020201'), service: oidOf('2a864886f71201020104') };

export type Mechanism = keyof typeof MECHANISMS;

/** `hive/host@REALM` as a principal, or `hive@host` as a service, whose realm and host krb5.conf settles. */
export interface Name {
  readonly type: keyof typeof NAME_TYPES;
  readonly text: string;
}

const COMPLETE = 0;
const CONTINUE_NEEDED = 1;
const FAILURE = 13 << 16;
const INITIATE = 1;
const MUTUAL = 2;
/** The server proves itself too, a message that is replayed or out of order is an error, and both kinds of wrapping work. */
const WANTED = MUTUAL | 4 | 8 | 16 | 32;

const lent = (bytes: Buffer) => ({ length: bytes.length, value: bytes });
const emptyBuffer = (): OwnedBuffer => ({ length: 0, value: null });

/** Copies what the library has allocated, and frees it. */
function taken(buffer: OwnedBuffer): Buffer {
  const bytes = Buffer.from(buffer.length ? (koffi.decode(buffer.value, 'uint8_t', buffer.length) as Uint8Array) : []);
  gss.releaseBuffer([0], buffer);
  return bytes;
}

function statusText(status: number, isMinor: boolean): string {
  const text = emptyBuffer();
  gss.displayStatus([0], status, isMinor ? 2 : 1, null, [0], text);
  return taken(text).toString();
}

function check(major: number, [minor]: Cell<number>, allowed: number): void {
  if (major === allowed) return;
  const general = major === FAILURE && minor ? [] : [statusText(major, false)];
  throw new Error([...general, ...(minor ? [statusText(minor, true)] : [])].join(': '));
}

function call(action: GssFunction, ...parameters: Argument[]): void {
  const minor: Cell<number> = [0];
  check(action(minor, ...parameters) as number, minor, COMPLETE);
}

/** On another thread, for a call that may wait for the KDC. */
async function callAside(action: GssFunction, parameters: Argument[], expected = COMPLETE): Promise<void> {
  const minor: Cell<number> = [0];
  const major = await new Promise<number>((resolve, reject) => {
    action.async(minor, ...parameters, (error: Error | null, status: number) =>
      error ? reject(error) : resolve(status),
    );
  });
  check(major, minor, expected);
}

function imported(name: Name | undefined): Cell<Handle> {
  const handle: Cell<Handle> = [null];
  if (name) call(gss.importName, lent(Buffer.from(name.text)), NAME_TYPES[name.type], handle);
  return handle;
}

export interface Credential {
  readonly handle: Handle;
  readonly mechanism: Mechanism;
  readonly principal: string;
  readonly secondsLeft: number;
  release(): void;
}

/** `store` has MIT's keys: `ccache` and `client_keytab`. With a keytab, the library gets and refreshes the ticket. */
export async function acquireCredential(
  mechanism: Mechanism,
  principal: string | undefined,
  store: Readonly<Record<string, string>>,
): Promise<Credential> {
  const wanted = imported(principal === undefined ? undefined : { type: 'principal', text: principal });
  const found: Cell<Handle> = [null];
  const handle: Cell<Handle> = [null];
  const seconds: Cell<number> = [0];
  const elements = Object.entries(store).map(([key, value]) => ({ key, value }));
  const settings = elements.length > 0 ? { count: elements.length, elements } : null;
  const mechanisms = { count: 1, elements: MECHANISMS[mechanism] };
  const release = (): void => void gss.releaseCredential([0], handle);
  try {
    await callAside(gss.acquire, [wanted[0], 0, mechanisms, INITIATE, settings, handle, null, seconds]);
    await callAside(gss.inquire, [handle[0], found, seconds, null, null]);
    const text = emptyBuffer();
    call(gss.displayName, found[0], text, null);
    return { handle: handle[0], mechanism, principal: taken(text).toString(), secondsLeft: seconds[0], release };
  } catch (error) {
    release();
    throw error;
  } finally {
    for (const name of [wanted, found]) gss.releaseName([0], name);
  }
}

export interface SecurityContext {
  /** For the server. It holds the ticket. */
  readonly token: Buffer;
  /** Takes the server's answer, and throws unless that proves it to be the service that was named. */
  finish(answer: Buffer): void;
  wrap(bytes: Buffer, encrypts: boolean): Buffer;
  unwrap(bytes: Buffer, mustBeEncrypted: boolean): Buffer;
  /** Releases the credential too. */
  close(): void;
}

export async function beginContext(credential: Credential, service: Name): Promise<SecurityContext> {
  const context: Cell<Handle> = [null];
  const flags: Cell<number> = [0];
  let target: Cell<Handle> = [null];
  function stepWith(input: Buffer | undefined, output: OwnedBuffer): Argument[] {
    const parties = [credential.handle, context, target[0], MECHANISMS[credential.mechanism]];
    return [...parties, WANTED, 0, null, input ? lent(input) : null, null, output, flags, null];
  }
  function close(): void {
    gss.deleteContext([0], context, null);
    gss.releaseName([0], target);
    credential.release();
  }

  const first = emptyBuffer();
  try {
    target = imported(service);
    await callAside(gss.step, stepWith(undefined, first), CONTINUE_NEEDED);
  } catch (error) {
    close();
    throw error;
  }

  function transformed(action: GssFunction, parameters: (output: OwnedBuffer) => Argument[]): Buffer {
    if (!context[0]) throw new Error('the connection is closed');
    const output = emptyBuffer();
    try {
      call(action, ...parameters(output));
    } catch (error) {
      taken(output);
      throw error;
    }
    return taken(output);
  }

  return {
    token: taken(first),
    finish(answer) {
      transformed(gss.step, (output) => stepWith(answer, output));
      if (!(flags[0] & MUTUAL)) throw new Error('the server did not prove who it is');
    },
    wrap(bytes, encrypts) {
      const isEncrypted: Cell<number> = [0];
      const wrapped = transformed(gss.wrap, (output) => [context[0], +encrypts, 0, lent(bytes), isEncrypted, output]);
      if (encrypts && !isEncrypted[0]) throw new Error('the message could not be encrypted');
      return wrapped;
    },
    unwrap(bytes, mustBeEncrypted) {
      const isEncrypted: Cell<number> = [0];
      const plain = transformed(gss.unwrap, (output) => [context[0], lent(bytes), output, isEncrypted, null]);
      if (mustBeEncrypted && !isEncrypted[0]) throw new Error('the message was not encrypted');
      return plain;
    },
    close,
  };
}
