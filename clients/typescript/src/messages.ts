import { scalars, type Applicant } from "./applicant.js";
import { errorFromMessage, invalidRequest, required, type TriadError } from "./errors.js";
import type { Column, FeatureColumn } from "./generated/triad/v1/batch.js";
import type { Explanation } from "./generated/triad/v1/explanation.js";
import type { ModelRef } from "./generated/triad/v1/model.js";
import * as wire from "./generated/triad/v1/service.js";

/** Which model to ask. */
export interface ModelSelector {
  /** Optional when the server has only one, or when a digest is given. */
  model?: string | undefined;
  /** The `model_digest` of the engine's scorer. The call fails unless the server has that model. */
  expectedModelDigest?: string | undefined;
  /** A version's digest, which pins its wording and policy too. It overrides the client's. */
  expectedDigest?: string | undefined;
}

interface RequestOptions extends ModelSelector {
  /** What the decision record is searched by. It is also logged: keep personal data out of it. */
  requestId?: string | undefined;
  /** The most reasons to return, by default the bundle's. A code for inquiries may follow them. */
  maxReasons?: number | undefined;
  /** A raw score that takes the place of the bundle's cutoff, as for one pricing tier. */
  cutoff?: number | undefined;
  /** Whether the engine acts on the answer, which by default it does. */
  purpose?: wire.Purpose | undefined;
}

/** One applicant to explain. */
export interface ExplainRequest extends RequestOptions {
  features: Applicant;
  /** The raw score that the engine acted on. The call fails if the server's differs. */
  expectedRawScore?: number | undefined;
  /** The engine's own rules that fired. They decline the applicant, and lead the reasons. */
  policyCodes?: readonly string[] | undefined;
  /** The engine's decision. The call fails if the cutoff and `policyCodes` give another. */
  expectedDeclined?: boolean | undefined;
}

/** Many applicants to explain. */
export interface BatchRequest extends RequestOptions {
  applicants: readonly Applicant[];
  /** The raw score that the engine acted on, for each applicant. */
  expectedRawScores?: readonly number[] | undefined;
  /** The rules that fired, for each applicant. */
  policyCodes?: readonly (readonly string[])[] | undefined;
  /** The engine's decision, for each applicant. */
  expectedDeclined?: readonly boolean[] | undefined;
  /** The engine's id for each applicant. It outlives an erasure: keep personal data out of it. */
  rowIds?: readonly string[] | undefined;
  /** Also return every feature's channels, as columns. */
  includeFeatures?: boolean | undefined;
}

/** One applicant's explanation, and the model that gave it. */
export interface Answer {
  requestId: string;
  /** Finds this answer in the decision record. Store it with the letter. */
  decisionId: string;
  model: ModelRef;
  explanation: Explanation;
}

/** What became of one applicant in a stream. Test `error` first. */
export type StreamResult =
  | (Answer & { error?: undefined })
  | { requestId: string; error: TriadError; explanation?: undefined };

/** What became of one applicant in a batch. Test `error` first. */
export type BatchResult = { decisionId: string } & (
  { explanation: Explanation; error?: undefined } | { error: TriadError; explanation?: undefined }
);

/** A batch's results, in the order of its applicants. */
export interface BatchAnswer {
  requestId: string;
  model: ModelRef;
  results: BatchResult[];
  /** Empty unless `includeFeatures` was set. */
  features: FeatureColumn[];
}

export function selection(selector: ModelSelector, defaultDigest?: string) {
  const { model = "", expectedModelDigest, expectedDigest = defaultDigest } = selector;
  return { model, expectedModelDigest, expectedDigest };
}

function commonFields(options: RequestOptions, defaultDigest?: string) {
  const { requestId = "", maxReasons = 0, cutoff, purpose = "PURPOSE_UNSPECIFIED" } = options;
  if (!isPurpose(purpose)) throw invalidRequest("purpose must be a value of Purpose");
  if (maxReasons !== (maxReasons | 0)) throw invalidRequest("maxReasons must be a 32-bit integer");
  return {
    ...selection(options, defaultDigest),
    requestId,
    maxReasons,
    cutoff: optionalScore(cutoff),
    purpose,
  };
}

export function isPurpose(value: unknown): value is wire.Purpose {
  return Object.values(wire.Purpose).some((known) => known === value && known !== "UNRECOGNIZED");
}

export function isTextList(value: unknown): value is string[] {
  return Array.isArray(value) && Array.from(value).every((each) => typeof each === "string");
}

export function textList(value: unknown, field: string): string[] {
  if (!isTextList(value)) throw invalidRequest(`${field} must be a list of strings`);
  return value;
}

/** Refuses what is not a boolean. The encoder would send null as false, and "false" as true. */
function decision(value: unknown): boolean {
  if (typeof value !== "boolean") throw invalidRequest("expectedDeclined must be true or false");
  return value;
}

/** Turns a score of null or "" into NaN, which the server refuses. The encoder would send 0. */
function score(value: unknown): number {
  return typeof value === "number" ? value : NaN;
}

export function optionalScore(value: unknown): number | undefined {
  return value === undefined ? undefined : score(value);
}

export function explainMessage(
  request: ExplainRequest,
  defaultDigest?: string,
): wire.ExplainRequest {
  const { features, expectedRawScore, policyCodes = [], expectedDeclined } = request;
  return {
    ...commonFields(request, defaultDigest),
    // Unlike assignment, fromEntries keeps a feature named __proto__.
    features: Object.fromEntries(scalars(features)),
    expectedRawScore: optionalScore(expectedRawScore),
    policyCodes: textList(policyCodes, "policyCodes"),
    expectedDeclined: expectedDeclined === undefined ? undefined : decision(expectedDeclined),
  };
}

export function batchMessage(
  request: BatchRequest,
  columns: Column[],
  defaultDigest?: string,
): wire.BatchExplainRequest {
  const { applicants, includeFeatures = false } = request;
  const { expectedRawScores, policyCodes, expectedDeclined, rowIds } = request;
  for (const [field, list] of Object.entries({
    expectedRawScores,
    policyCodes,
    expectedDeclined,
    rowIds,
  })) {
    // The server would take an empty list for one that was not sent, and so would skip its check.
    if (list !== undefined && list.length !== applicants.length) {
      throw invalidRequest(`${field} must have one entry for each applicant`);
    }
  }
  return {
    ...commonFields(request, defaultDigest),
    columns,
    expectedRawScores: Array.from(expectedRawScores ?? [], score),
    policyCodes: Array.from(policyCodes ?? [], (codes) => ({
      codes: textList(codes, "each row of policyCodes"),
    })),
    expectedDeclined: Array.from(expectedDeclined ?? [], decision),
    rowIds: textList(rowIds ?? [], "rowIds"),
    includeFeatures,
  };
}

export function answer({
  requestId,
  decisionId,
  model,
  explanation,
}: wire.ExplainResponse): Answer {
  return { requestId, decisionId, model: required(model), explanation: required(explanation) };
}

export function streamResult(reply: wire.ExplainStreamResponse): StreamResult {
  const { requestId, response, error } = reply;
  return error ? { requestId, error: errorFromMessage(error) } : answer(required(response));
}

export function batchAnswer(reply: wire.BatchExplainResponse): BatchAnswer {
  const results = reply.results.map(({ decisionId, explanation, error }) =>
    error
      ? { decisionId, error: errorFromMessage(error) }
      : { decisionId, explanation: required(explanation) },
  );
  return { ...reply, model: required(reply.model), results };
}
