import { Metadata, type Client, type MethodDefinition } from "@grpc/grpc-js";

import { columns, scalars, sharedNames } from "./applicant.js";
import {
  changesAnswer,
  changesMessage,
  type ChangesAnswer,
  type ChangesRequest,
} from "./changes.js";
import { openChannel, type ConnectionOptions } from "./channel.js";
import { closedError, errorFromStatus, required } from "./errors.js";
import type { Model, Term } from "./generated/triad/v1/model.js";
import {
  TriadServiceService as service,
  type Limits,
  type ListModelsResponse,
} from "./generated/triad/v1/service.js";
import {
  answer,
  batchAnswer,
  batchMessage,
  explainMessage,
  selection,
  type Answer,
  type BatchAnswer,
  type BatchRequest,
  type ExplainRequest,
  type ModelSelector,
  type StreamResult,
} from "./messages.js";
import { OpenStream, type Requests } from "./stream.js";

/** A client's settings. */
export interface ClientOptions extends ConnectionOptions {
  /** The deadline of each call, retries included. The default is 5 s, and 60 s for a batch. */
  timeoutMs?: number | undefined;
  /** Pins one version's model, wording and policy, for every call that has no digest of its own. */
  expectedDigest?: string | undefined;
}

/** One call's settings. */
export interface CallOptions {
  /** Overrides the client's. In a stream it bounds the wait for each reply. */
  timeoutMs?: number | undefined;
  /** Cancels the call, which then fails with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Request headers, such as `traceparent`. */
  headers?: Readonly<Record<string, string>> | undefined;
}

const TIMEOUT_MS = 5000;
const BATCH_TIMEOUT_MS = 60_000;
// Node fires a longer timer at once.
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** What an engine needs of a client. In its tests, pass it any object with this method. */
export type Explainer = Pick<TriadClient, "explain">;

/** A connection to TRIAD servers. Make one and share it: calls may overlap freely. */
export class TriadClient {
  readonly #channel: Client;
  readonly #timeoutMs: number | undefined;
  readonly #digest: string | undefined;
  readonly #calls = new Set<Promise<unknown>>();
  readonly #streams = new Set<OpenStream>();
  #closing: Promise<void> | undefined;

  /**
   * Connects on the first call.
   *
   * @param target `HOST:PORT`, `unix:///PATH` or `ipv4:IP:PORT,IP:PORT`. Calls go round-robin over
   *   all the addresses that it resolves to.
   */
  constructor(target: string, options: ClientOptions = {}) {
    this.#channel = openChannel(target, options);
    this.#timeoutMs = options.timeoutMs;
    this.#digest = options.expectedDigest;
  }

  /** Explains one applicant, or rejects with a `TriadError`. */
  async explain(request: ExplainRequest, options?: CallOptions): Promise<Answer> {
    return answer(
      await this.#unary(service.explain, explainMessage(request, this.#digest), options),
    );
  }

  /** Explains many applicants in one call. One with a bad value fails only their own row. */
  async explainBatch(request: BatchRequest, options?: CallOptions): Promise<BatchAnswer> {
    const rows = Array.from(request.applicants, scalars);
    // When the rows differ in their names, only the features that the model takes from callers
    // must be in all of them. A feature with an expression is derived by the server.
    const names =
      sharedNames(rows) ??
      (await this.getModel(request, options)).model.features
        .filter(({ expression }) => !expression)
        .map(({ name }) => name);
    const message = batchMessage(request, columns(rows, names), this.#digest);
    if (!rows.length) {
      // No applicants make no columns, which the server would take for omitted features.
      const { model } = await this.getModel(request, options);
      return {
        requestId: message.requestId,
        model: required(model.ref),
        results: [],
        features: [],
      };
    }
    return batchAnswer(await this.#unary(service.batchExplain, message, options, BATCH_TIMEOUT_MS));
  }

  /**
   * Yields a result for each request, in order, and takes requests only as fast as results are
   * read. A bad applicant gets an `error` and the stream goes on. If the stream itself fails, the
   * loop throws, and the requests after the last result have no answer.
   */
  async *explainStream(
    requests: Requests,
    options: CallOptions = {},
  ): AsyncGenerator<StreamResult, void> {
    const { timeoutMs, metadata, signal } = this.#admit(options, TIMEOUT_MS);
    const { path, requestSerialize: encode, responseDeserialize: decode } = service.explainStream;
    const call = this.#channel.makeBidiStreamRequest(path, encode, decode, metadata);
    const stream = new OpenStream(call, timeoutMs, this.#digest);
    const abort = () => {
      stream.stop(signal?.reason);
    };
    signal?.addEventListener("abort", abort);
    this.#streams.add(stream);
    try {
      yield* stream.run(requests);
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#streams.delete(stream);
    }
  }

  /**
   * Finds the least changes that would get a declined applicant approved. Having no plan is no
   * error: the counteroffer's status says why there is none.
   */
  async whatWouldChange(request: ChangesRequest, options?: CallOptions): Promise<ChangesAnswer> {
    const message = changesMessage(request, this.#digest);
    return changesAnswer(await this.#unary(service.whatWouldChange, message, options));
  }

  /** Lists the loaded models, and the versions that they replaced. */
  listModels(options?: CallOptions): Promise<ListModelsResponse> {
    return this.#unary(service.listModels, {}, options);
  }

  /** Describes a model's features, policy, catalog, score ranges and provenance, and the limits. */
  async getModel(
    selector: ModelSelector = {},
    options?: CallOptions,
  ): Promise<{ model: Model; limits: Limits }> {
    const { model, limits } = await this.#unary(
      service.getModel,
      selection(selector, this.#digest),
      options,
    );
    return { model: required(model), limits: required(limits) };
  }

  /** Yields an exact model's terms, fetching a page at a time. */
  async *listTerms(
    { pageSize = 0, ...selector }: ModelSelector & { pageSize?: number | undefined } = {},
    options?: CallOptions,
  ): AsyncGenerator<Term, void> {
    const request = { ...selection(selector, this.#digest), pageSize, pageToken: "" };
    do {
      const page = await this.#unary(service.listTerms, request, options);
      yield* page.terms;
      request.pageToken = page.nextPageToken;
    } while (request.pageToken);
  }

  /** Refuses new calls, cancels open streams, lets other calls finish, and disconnects. */
  close(): Promise<void> {
    for (const stream of this.#streams) stream.stop(closedError());
    return (this.#closing ??= Promise.allSettled(this.#calls).then(() => {
      this.#channel.close();
    }));
  }

  /** Refuses a call that cannot start, and otherwise returns its settings. */
  #admit(options: CallOptions, defaultTimeoutMs: number) {
    const { timeoutMs = this.#timeoutMs ?? defaultTimeoutMs, headers = {}, signal } = options;
    if (this.#closing) throw closedError();
    signal?.throwIfAborted();
    if (!(timeoutMs > 0 && timeoutMs <= LONGEST_TIMEOUT_MS)) {
      throw new RangeError(`timeoutMs must be above 0 and at most ${LONGEST_TIMEOUT_MS}`);
    }
    const metadata = new Metadata();
    for (const [name, value] of Object.entries(headers)) metadata.set(name, value);
    return { timeoutMs, metadata, signal };
  }

  async #unary<Request, Reply>(
    { path, requestSerialize, responseDeserialize }: MethodDefinition<Request, Reply>,
    request: Request,
    options: CallOptions = {},
    defaultTimeoutMs = TIMEOUT_MS,
  ): Promise<Reply> {
    const { timeoutMs, metadata, signal } = this.#admit(options, defaultTimeoutMs);
    const pending = new Promise<Reply | undefined>((resolve, reject) => {
      const call = this.#channel.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        metadata,
        { deadline: Date.now() + timeoutMs },
        (error, reply) => {
          signal?.removeEventListener("abort", abort);
          if (!error) resolve(reply);
          else reject(signal?.aborted ? (signal.reason as Error) : errorFromStatus(error));
        },
      );
      const abort = call.cancel.bind(call);
      signal?.addEventListener("abort", abort);
    });
    this.#calls.add(pending);
    return required(await pending.finally(() => this.#calls.delete(pending)));
  }
}
