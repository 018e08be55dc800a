import { status, type ClientDuplexStream, type ServiceError } from "@grpc/grpc-js";

import { errorFromStatus, TriadError } from "./errors.js";
import type { ExplainStreamRequest, ExplainStreamResponse } from "./generated/triad/v1/service.js";
import {
  explainMessage,
  streamResult,
  type ExplainRequest,
  type StreamResult,
} from "./messages.js";

export type Requests = Iterable<ExplainRequest> | AsyncIterable<ExplainRequest>;

// The most requests that may be sent before the caller has read their results. It is twice what the
// server works on at once. HTTP/2's own flow control counts bytes, and would allow thousands.
export const WINDOW = 128;

/** One open stream: writes while there is room in the window, and reads when the caller asks. */
export class OpenStream {
  readonly #call: ClientDuplexStream<ExplainStreamRequest, ExplainStreamResponse>;
  readonly #timeoutMs: number;
  readonly #defaultDigest: string | undefined;
  #unanswered = 0;
  #sentAll = false;
  #reading = false;
  #makeRoom: (() => void) | undefined;
  #timer: NodeJS.Timeout | undefined;
  #sourceFailure: { error: unknown } | undefined;
  #stopped: { error: unknown } | undefined;

  constructor(
    call: ClientDuplexStream<ExplainStreamRequest, ExplainStreamResponse>,
    timeoutMs: number,
    defaultDigest: string | undefined,
  ) {
    this.#call = call;
    this.#timeoutMs = timeoutMs;
    this.#defaultDigest = defaultDigest;
    // Cancelling emits an error, possibly after the reader has gone. With no listener for it,
    // Node would end the process.
    call.on("error", () => undefined);
  }

  /** Cancels the call. The reader's next step throws `error`. */
  stop(error?: unknown): void {
    this.#stopped ??= { error };
    this.#call.cancel();
    this.#makeRoom?.();
    this.#restartTimeout();
  }

  async *run(requests: Requests): AsyncGenerator<StreamResult, void> {
    const replies = this.#call[Symbol.asyncIterator]() as AsyncIterator<
      ExplainStreamResponse,
      void
    >;
    // Not awaited: a source may be waiting for its next applicant long after the call has ended.
    void this.#write(requests);
    try {
      for (let reply; (reply = await this.#read(replies));) {
        this.#unanswered--;
        this.#makeRoom?.();
        yield streamResult(reply);
      }
      if (this.#sourceFailure) throw this.#sourceFailure.error;
      if (this.#unanswered || !this.#sentAll) {
        throw new TriadError("the stream ended with applicants unanswered", status.UNAVAILABLE);
      }
    } finally {
      this.stop();
    }
  }

  async #write(requests: Requests): Promise<void> {
    try {
      for await (const request of requests) {
        if (this.#stopped) return;
        this.#call.write({ request: explainMessage(request, this.#defaultDigest) });
        if (++this.#unanswered === 1) this.#restartTimeout();
        if (!(await this.#waitForRoom())) return;
      }
    } catch (error) {
      this.#sourceFailure = { error };
    }
    this.#sentAll = true;
    this.#call.end();
    if (!this.#unanswered) this.#restartTimeout();
  }

  async #waitForRoom(): Promise<boolean> {
    if (this.#unanswered >= WINDOW)
      await new Promise<void>((resolve) => (this.#makeRoom = resolve));
    return !this.#stopped;
  }

  async #read(replies: AsyncIterator<ExplainStreamResponse, void>) {
    this.#reading = true;
    this.#restartTimeout();
    try {
      const reply = await replies.next();
      if (!this.#stopped) return reply.done ? undefined : reply.value;
    } catch (error) {
      if (!this.#stopped) throw errorFromStatus(error as ServiceError);
    } finally {
      this.#reading = false;
      this.#restartTimeout();
    }
    throw this.#stopped.error;
  }

  /** Restarts the timeout. It runs only while the reader waits for a reply that the server owes. */
  #restartTimeout(): void {
    clearTimeout(this.#timer);
    if (this.#stopped || !this.#reading || !(this.#unanswered || this.#sentAll)) return;
    this.#timer = setTimeout(() => {
      this.stop(new TriadError(`no reply in ${this.#timeoutMs} ms`, status.DEADLINE_EXCEEDED));
    }, this.#timeoutMs);
  }
}
