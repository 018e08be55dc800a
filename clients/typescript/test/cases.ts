import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import {
  TriadError,
  type Explanation,
  type ExplainRequest,
  type FeatureValue,
  type LeverRequest,
  type ModelRef,
  type Purpose,
} from "../src/index.js";
import { ROOT } from "./server.js";

interface Failure {
  code: number;
  reason: string;
  metadata: Record<string, string>;
}

interface Case {
  name: string;
  request: {
    model: string;
    features: Record<string, FeatureValue>;
    max_reasons?: number;
    expected_raw_score?: number;
    expected_model_digest?: string;
    expected_digest?: string;
    cutoff?: number;
    policy_codes?: string[];
    expected_declined?: boolean;
    purpose?: Purpose;
  };
  expect?: object;
  error?: Failure;
}

interface Scenario {
  flags: string[];
  applicant: string;
  error?: Failure;
}

export const cases = JSON.parse(
  readFileSync(join(ROOT, "tests/conformance/cases.json"), "utf8"),
  (_, value: { double?: string } | null) => (value?.double ? Number(value.double) : value),
) as {
  applicants: Case[];
  batches: { name: string; rows: string[]; repeat: number; error?: Failure }[];
  searches: {
    name: string;
    applicant: string;
    cutoff?: number;
    levers: LeverRequest[];
    expect?: object;
    error?: Failure;
  }[];
  scenarios: Record<"overloaded" | "shutting_down" | "restart", Scenario>;
};

export function named(name: string): Case {
  return cases.applicants.find((each) => each.name === name) ?? assert.fail(`no case ${name}`);
}

export function requestOf({ name, request }: Case, loans?: ModelRef): ExplainRequest {
  return {
    requestId: name,
    model: request.model,
    features: request.features,
    maxReasons: request.max_reasons,
    expectedRawScore: request.expected_raw_score,
    expectedModelDigest: request.expected_model_digest?.replace(
      "$MODEL_DIGEST",
      loans?.modelDigest ?? "",
    ),
    expectedDigest: request.expected_digest?.replace("$DIGEST", loans?.digest ?? ""),
    cutoff: request.cutoff,
    policyCodes: request.policy_codes,
    expectedDeclined: request.expected_declined,
    purpose: request.purpose,
  };
}

export const DECLINED = requestOf(named("declined"));

export function checkError(error: unknown, expected: Failure | undefined): true {
  assert.ok(error instanceof TriadError && expected, `unexpected outcome: ${String(error)}`);
  const { code, reason, metadata } = error;
  const wanted = { ...expected, metadata: { ...metadata, ...expected.metadata } };
  assert.deepEqual({ code, reason, metadata }, wanted);
  return true;
}

export function check(
  expected: Case,
  {
    decisionId = "",
    model,
    explanation,
    error,
  }: {
    decisionId?: string;
    model?: ModelRef;
    explanation?: Explanation | undefined;
    error?: unknown;
  },
  flags: { name: string; missing: unknown; oov: unknown }[] = explanation?.features ?? [],
): void {
  if (!explanation) {
    checkError(error, expected.error);
    return;
  }
  assert.match(decisionId, /^[0-9a-f]{32}$/);
  const actual = {
    raw_score: explanation.rawScore,
    totals: explanation.totals,
    declined: explanation.declined ?? null,
    notice: explanation.notice,
    cautions: explanation.cautions,
    unseen_missing: explanation.unseenMissing,
    placeholder: model?.placeholder,
    missing: flags.filter(({ missing }) => missing).map(({ name }) => name),
    oov: flags.filter(({ oov }) => oov).map(({ name }) => name),
    reasons: explanation.reasons.map(
      ({ code, text, gap, group, subtype, direction, trainingRows, helpsAlone }) => {
        return {
          code,
          text,
          gap,
          group,
          subtype,
          direction,
          training_rows: trainingRows,
          ...(helpsAlone !== undefined && { helps_alone: helpsAlone }),
        };
      },
    ),
  };
  assert.deepEqual(actual, expected.expect);
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** A source that gives one request, and then stays open and quiet. */
export async function* thenSilence(request: ExplainRequest): AsyncGenerator<ExplainRequest> {
  yield request;
  await new Promise(() => undefined);
}
