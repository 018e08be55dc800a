import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";

import { Counteroffer } from "../src/generated/triad/v1/changes.js";
import { Status, type LeverRequest, type ModelSelector } from "../src/index.js";
import { cases, check, checkError, collect, named, requestOf, thenSilence } from "./cases.js";
import { connect, Server, until } from "./server.js";

const shared = Server.start();

async function open(t: TestContext) {
  const client = connect(t, (await shared).address);
  const { model } = await client.getModel({ model: "loans" });
  return { client, loans: model.ref };
}

for (const applicant of cases.applicants) {
  test(`explain: ${applicant.name}`, async (t) => {
    const { client, loans } = await open(t);
    const outcome = client.explain(requestOf(applicant, loans));
    check(applicant, await outcome.catch((error: unknown) => ({ error })));
  });
}

test("every applicant down one stream", async (t) => {
  const { client, loans } = await open(t);
  const requests = cases.applicants.map((applicant) => requestOf(applicant, loans));
  const results = await collect(client.explainStream(requests));
  assert.deepEqual(
    results.map(({ requestId }) => requestId),
    cases.applicants.map(({ name }) => name),
  );
  for (const result of results) check(named(result.requestId), result);
});

for (const { name, rows, repeat, error } of cases.batches) {
  test(`batch: ${name}`, async (t) => {
    const { client, loans } = await open(t);
    const applicants = Array.from({ length: repeat }, () => rows.map(named)).flat();
    const scores = applicants.flatMap(({ request }) => request.expected_raw_score ?? []);
    const decisions = applicants.flatMap(({ request }) => request.expected_declined ?? []);
    const { model, maxReasons, cutoff, expectedDigest, purpose } = requestOf(
      applicants[0] ?? assert.fail(),
      loans,
    );
    const call = client.explainBatch({
      model,
      maxReasons,
      cutoff,
      expectedDigest,
      applicants: applicants.map(({ request }) => request.features),
      expectedRawScores: scores.length ? scores : undefined,
      expectedDeclined: decisions.length ? decisions : undefined,
      policyCodes: applicants.map(({ request }) => request.policy_codes ?? []),
      rowIds: applicants.map((applicant) => applicant.name),
      purpose,
      includeFeatures: true,
    });
    if (error) return assert.rejects(call, (thrown) => checkError(thrown, error));
    const { model: answeredBy, results, features } = await call;
    assert.equal(results.length, applicants.length);
    assert.equal(new Set(results.map(({ decisionId }) => decisionId)).size, results.length);
    applicants.forEach((applicant, row) => {
      const flags = features.map((f) => ({
        name: f.name,
        missing: f.missing[row],
        oov: f.oov[row],
      }));
      check(applicant, { model: answeredBy, ...results[row] }, flags);
    });
  });
}

for (const { name, applicant, cutoff, levers, expect, error } of cases.searches) {
  test(`search: ${name}`, async (t) => {
    const { client, loans } = await open(t);
    const request = requestOf(named(applicant), loans);
    const call = client.whatWouldChange({ ...request, cutoff: cutoff ?? request.cutoff, levers });
    if (error) return assert.rejects(call, (thrown) => checkError(thrown, error));
    const { requestId, decisionId, counteroffer } = await call;
    assert.equal(requestId, applicant);
    assert.match(decisionId, /^[0-9a-f]{32}$/);
    const plans = counteroffer.plans.map((plan) => ({ ...plan, probability: undefined, shift: 0 }));
    assert.deepEqual(
      { ...counteroffer, probability: undefined, plans },
      Counteroffer.fromJSON(expect),
    );
  });
}

test("a search fails as explain does", async (t) => {
  const { client, loans } = await open(t);
  for (const each of cases.applicants.filter(
    ({ error, request }) => error && !request.max_reasons,
  )) {
    const call = client.whatWouldChange(requestOf(each, loans));
    await assert.rejects(call, (thrown) => checkError(thrown, each.error));
  }
});

test("a misspelt or mistyped lever is refused, and not coerced", async (t) => {
  const { client } = await open(t);
  const members: object[] = [
    { min: 0.05 },
    { least: null },
    { most: "" },
    { move: "down" },
    { orSupply: "false" },
    { levels: "office" },
    { field: undefined },
  ];
  for (const wrong of members) {
    const levers: LeverRequest[] = [{ field: "debt", ...wrong }];
    await assert.rejects(client.whatWouldChange({ ...requestOf(named("declined")), levers }), {
      reason: "ERROR_REASON_INVALID_REQUEST",
      message: / must /,
    });
  }
});

test("a decision, rule or purpose of the wrong type is refused, and not coerced", async (t) => {
  const { client } = await open(t);
  const { features } = requestOf(named("declined"));
  const refusal = { reason: "ERROR_REASON_INVALID_REQUEST", message: / must / };
  const alone: object[] = [
    { expectedDeclined: "false" },
    { expectedDeclined: null },
    { policyCodes: "" },
    { policyCodes: [null] },
    { purpose: "shadow" },
  ];
  for (const wrong of alone) {
    await assert.rejects(client.explain({ model: "loans", features, ...wrong }), refusal);
  }
  const byRow: object[] = [
    { expectedDeclined: [] },
    { expectedDeclined: ["false"] },
    { policyCodes: [] },
    { policyCodes: ["MINOR"] },
    { rowIds: [] },
    { rowIds: [7] },
  ];
  for (const wrong of byRow) {
    await assert.rejects(
      client.explainBatch({ model: "loans", applicants: [features], ...wrong }),
      refusal,
    );
  }
});

async function withOpenStream(t: TestContext, scenario: keyof typeof cases.scenarios) {
  const { flags, applicant, error } = cases.scenarios[scenario];
  const server = await Server.start(...flags);
  const client = connect(t, server.address);
  const request = requestOf(named(applicant));
  const stream = client.explainStream(thenSilence(request));
  check(named(applicant), (await stream.next()).value ?? {});
  return { server, client, request, stream, expected: (e: unknown) => checkError(e, error) };
}

test("no scenario is left out", () => {
  assert.deepEqual(Object.keys(cases.scenarios), ["overloaded", "shutting_down", "restart"]);
});

test("overloaded, until the open stream is left", async (t) => {
  const { client, request, stream, expected } = await withOpenStream(t, "overloaded");
  const another = () => collect(client.explainStream([request]));
  await assert.rejects(another, expected);
  await stream.return();
  await until(() => another().catch((error: unknown) => !expected(error)));
});

test("shutting down", async (t) => {
  const { server, stream, expected } = await withOpenStream(t, "shutting_down");
  await Promise.all([server.stop(), assert.rejects(stream.next(), expected)]);
});

test("a client's digest pins every call without its own", async (t) => {
  const { client: plain, loans } = await open(t);
  const draft = (await plain.getModel({ model: "draft" })).model.ref;
  const client = connect(t, (await shared).address, { expectedDigest: "no version's digest" });
  const { features } = requestOf(named("declined"));
  const calls = [
    (pin: ModelSelector) => client.explain({ ...pin, features }),
    (pin: ModelSelector) => client.explainBatch({ ...pin, applicants: [features] }),
    (pin: ModelSelector) => client.whatWouldChange({ ...pin, features }),
    (pin: ModelSelector) => client.getModel(pin),
    (pin: ModelSelector) => collect(client.listTerms(pin)),
    async (pin: ModelSelector) => {
      const [result] = await collect(client.explainStream([{ ...pin, features }]));
      if (result?.error) throw result.error;
    },
  ];
  for (const call of calls) {
    await assert.rejects(call({ model: "loans" }), {
      reason: "ERROR_REASON_DIGEST_MISMATCH",
      metadata: { model: "loans", digest: loans?.digest, model_digest: loans?.modelDigest },
    });
    await call({ model: "loans", expectedDigest: loans?.digest });
  }
  const pinned = connect(t, (await shared).address, { expectedDigest: draft?.digest });
  assert.equal((await pinned.explain({ features })).model.name, "draft");
});

test("restart", async (t) => {
  const { flags, applicant } = cases.scenarios.restart;
  const server = await Server.start(...flags);
  const client = connect(t, server.address);
  const explain = () => client.explain(requestOf(named(applicant)));
  check(named(applicant), await explain());
  await server.stop();
  await assert.rejects(explain, { name: "TriadError", code: Status.UNAVAILABLE });
  await Server.start(...flags, "--listen", server.address);
  await until(() => explain().catch(() => false));
  check(named(applicant), await explain());
});
