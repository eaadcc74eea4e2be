// A segment sends its rows as numbered POSTs, and sends one again if it hears no answer. This makes them one stream,
// in which every body counts once.
import { Rejection } from '../http/rejection.js';

export interface Post {
  /** The first is number 1, and empty. */
  readonly sequence: number;
  /** The last is empty, and repeats the number before it. */
  readonly isDone: boolean;
  readonly body: Buffer;
}

/** Returns once it has made all the bodies durable. */
export type Consumer = (bodies: AsyncIterable<Buffer>, first: Buffer) => Promise<void>;

export class PostedStream {
  private sequence = 1;
  private isDone = false;
  /** The answer to the last post. */
  private answer: Promise<void> = Promise.resolve();
  private consuming?: Promise<void>;
  private failure?: Error;
  /** Set while a body, or the end, waits to be taken. */
  private offer?: { readonly body?: Buffer; readonly taken: () => void; readonly refused: (error: Error) => void };
  private wake?: () => void;

  constructor(private readonly consume: Consumer) {}

  /** Whether a consumer is at work. */
  isBusy = false;

  /** Returns when the post may be acknowledged: a body once it is taken, and the end once all is durable. */
  accept({ sequence, isDone, body }: Post): Promise<void> {
    if (sequence === this.sequence && isDone === this.isDone) return this.answer;
    const expected = isDone ? this.sequence : this.sequence + 1;
    if (this.isDone || sequence !== expected || (isDone && body.length > 0)) {
      const due = this.isDone ? 'the stream has ended' : `${expected} was due`;
      return Promise.reject(new Rejection(409, `Request ${sequence} of an insert came out of order: ${due}.`));
    }
    this.sequence = sequence;
    this.isDone = isDone;
    this.answer = this.answer.then(() => (isDone ? this.finish() : this.push(body)));
    return this.answer;
  }

  /** Makes the consumer, and every later post, fail. */
  abort(error: Error): void {
    this.failure ??= error;
    this.offer?.refused(this.failure);
    this.offer = undefined;
    this.wake?.();
  }

  private hand(body?: Buffer): Promise<void> {
    if (this.failure) return Promise.reject(this.failure);
    return new Promise((taken, refused) => {
      this.offer = { body, taken, refused };
      this.wake?.();
    });
  }

  private async *bodies(): AsyncGenerator<Buffer> {
    for (;;) {
      if (!this.offer && !this.failure)
        await new Promise<void>((wake) => {
          this.wake = wake;
        });
      if (this.failure) throw this.failure;
      const { body, taken } = this.offer!;
      // Acknowledged only after the consumer has come back for more, so that its error answers this very post.
      if (body) yield body;
      this.offer = undefined;
      taken();
      if (!body) return;
    }
  }

  private async push(body: Buffer): Promise<void> {
    if (body.length === 0) return;
    if (!this.consuming && !this.failure) {
      this.isBusy = true;
      this.consuming = this.consume(this.bodies(), body).finally(() => {
        this.isBusy = false;
      });
      this.consuming.catch((error: Error) => this.abort(error));
    }
    await this.hand(body);
  }

  private async finish(): Promise<void> {
    if (!this.consuming) return;
    await this.hand();
    await this.consuming;
  }
}
