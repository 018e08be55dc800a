import { UNSCORABLE } from "./applicant.js";
import { ModelRef, type Model } from "./generated/triad/v1/model.js";
import { ExplainResponse } from "./generated/triad/v1/service.js";
import {
  answer,
  explainMessage,
  isPurpose,
  isTextList,
  type Answer,
  type ExplainRequest,
} from "./messages.js";

/**
 * Writes the request as an `ExplainRequest` in proto JSON, which grpcurl and the other clients read.
 * The stored request gets the same answer as the original.
 */
export function requestToJson(request: ExplainRequest): string {
  const { features = {}, ...rest } = explainMessage(request);
  // JSON has no infinity, and the text "Infinity" would be scored as an unseen level.
  const values = Object.entries<unknown>(features).map(
    ([name, value]) =>
      [name, value === Infinity || value === -Infinity ? UNSCORABLE : value] as const,
  );
  return protoJson({ ...rest, features: Object.fromEntries(values) });
}

/**
 * Reads an `ExplainRequest` in proto JSON. An unknown field is a `TypeError`, because ignoring a
 * misspelt `expectedRawScore` would skip the check of the score.
 */
export function requestFromJson(json: string): ExplainRequest {
  const request: ExplainRequest = { features: {} };
  for (const [name, value] of Object.entries(parse(json, "request"))) {
    // Proto JSON allows both request_id and requestId, and null for a field that is not set.
    const field = name.replace(/_[a-z]/g, (pair) => pair.slice(1).toUpperCase());
    if (!Object.hasOwn(READERS, field)) throw notStored("request", "it has an unknown field");
    if (value === null) continue;
    const read = READERS[field as keyof ExplainRequest](value);
    if (read === undefined) throw notStored("request", `${field} has the wrong type`);
    Object.assign(request, { [field]: read });
  }
  return request;
}

/** Writes the answer as an `ExplainResponse` in proto JSON. */
export function answerToJson({ requestId, decisionId, model, explanation }: Answer): string {
  return protoJson({ requestId, decisionId, model, explanation });
}

/** Writes what `getModel` describes, as a `Model` in proto JSON. */
export function modelToJson(model: Model): string {
  return protoJson(model);
}

/** Reads an `ExplainResponse` in proto JSON. Fields that are newer than this client are ignored. */
export function answerFromJson(json: string): Answer {
  const response = ExplainResponse.fromJSON(parse(json, "answer"));
  if (!response.explanation) throw notStored("answer", "it has no explanation");
  return answer({ ...response, model: response.model ?? ModelRef.fromJSON({}) });
}

/** Writes proto JSON. Plain JSON.stringify gives {} for a Map, and null (unset) for a NaN score. */
function protoJson(message: object): string {
  return JSON.stringify(message, (_, value: unknown) => {
    if (value instanceof Map) return Object.fromEntries(value as Map<string, unknown>);
    return typeof value === "number" && !Number.isFinite(value) ? String(value) : value;
  });
}

const NUMBER_AS_TEXT = /^(NaN|-?Infinity|-?\d+(\.\d+)?([eE][+-]?\d+)?)$/;

// Each reader returns undefined for a value of the wrong type. The generated fromJSON is not used,
// because it ignores unknown fields, and reads a score of "" as 0.
const READERS: {
  [Field in keyof ExplainRequest]-?: (value: unknown) => ExplainRequest[Field] | undefined;
} = {
  requestId: text,
  model: text,
  features: object,
  expectedRawScore: number,
  expectedModelDigest: text,
  maxReasons: number,
  cutoff: number,
  expectedDigest: text,
  policyCodes: (value) => (isTextList(value) ? value : undefined),
  expectedDeclined: (value) => (typeof value === "boolean" ? value : undefined),
  purpose: (value) => (isPurpose(value) ? value : undefined),
};

function text(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}

function number(value: unknown): number | undefined {
  if (typeof value === "string" && NUMBER_AS_TEXT.test(value)) return Number(value);
  return typeof value === "number" ? value : undefined;
}

function object(value: unknown): object | undefined {
  return typeof value === "object" && value && !Array.isArray(value) ? value : undefined;
}

function parse(json: string, kind: string): object {
  let parsed;
  try {
    parsed = object(JSON.parse(json));
  } catch {
    // The parser's own message can quote an applicant's value, so it is replaced below.
  }
  if (!parsed) throw notStored(kind, "it is not one JSON object");
  return parsed;
}

function notStored(kind: string, cause: string): TypeError {
  return new TypeError(`not a stored ${kind}: ${cause}`);
}
