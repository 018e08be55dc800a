import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { getEventListeners } from "node:events";
import { test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { Status, type ExplainRequest } from "../src/index.js";
import { WINDOW } from "../src/stream.js";
import { check, collect, DECLINED, named, requestOf, thenSilence } from "./cases.js";
import { connect, PACKAGE, Server, until } from "./server.js";

const shared = Server.start();
const open = async (t: TestContext) => connect(t, (await shared).address);
const withDebt = (debt: unknown) => ({ debt, année: 1000, 職業: "café" });
const TIMED_OUT = { name: "TriadError", code: Status.DEADLINE_EXCEEDED, reason: undefined };
const CLOSED = { name: "TriadError", code: Status.CANCELLED };

test("what Number() would turn into 0 is refused, for that applicant alone", async (t) => {
  const client = await open(t);
  const bad = ["", " ", [], new Date(0), { valueOf: () => 0 }, () => 0, Symbol(), -Infinity];
  const applicants = [...bad, null, 0n, 1n].map(withDebt);
  const requests = applicants.map((features) => ({ model: "loans", features }));
  const streamed = await collect(client.explainStream(requests));
  const batch = await client.explainBatch({ model: "loans", applicants });
  for (const results of [streamed, batch.results]) {
    assert.deepEqual(
      results.map(({ error, explanation }) => error?.reason ?? explanation?.rawScore),
      [...bad.map(() => "ERROR_REASON_FEATURE_INVALID"), 2.25, -1.25, 1.25],
    );
  }
});

test("undefined is an omission, and never missing", async (t) => {
  const client = await open(t);
  const reason = "ERROR_REASON_FEATURE_OMITTED";
  await assert.rejects(client.explain({ model: "loans", features: withDebt(undefined) }), {
    reason,
    metadata: { feature: "debt", count: "1" },
  });
  const applicants = [withDebt(1), withDebt(undefined)];
  await assert.rejects(client.explainBatch({ model: "loans", applicants }), {
    reason,
    metadata: { feature: "debt", row: "1" },
  });
});

test("a value that is no feature may be anything", async (t) => {
  interface Application extends ReturnType<typeof withDebt> {
    applied?: Date;
    home?: { lines: bigint[] };
  }
  const features: Application = { ...withDebt(0.5), applied: new Date(), home: { lines: [1n] } };
  const client = await open(t);
  check(named("declined"), await client.explain({ model: "loans", features }));
  // In a batch, it may also be in some rows only.
  const applicants = [features, withDebt(0.5), { ...features, home: undefined }];
  const { results } = await client.explainBatch({ model: "loans", applicants });
  assert.deepEqual(
    results.map(({ explanation }) => explanation?.rawScore),
    [1.25, 1.25, 1.25],
  );
});

test("an expected score that is no number is neither 0 nor skipped", async (t) => {
  const client = await open(t);
  const reason = "ERROR_REASON_INVALID_REQUEST";
  const batch = { model: "loans", applicants: [withDebt(1)] };
  for (const score of [null, "", NaN] as number[]) {
    await assert.rejects(client.explain({ ...DECLINED, expectedRawScore: score }), { reason });
    const { results } = await client.explainBatch({ ...batch, expectedRawScores: [score] });
    assert.equal(results[0]?.error?.reason, reason);
  }
  await assert.rejects(client.explainBatch({ ...batch, expectedRawScores: [] }), { reason });
  await assert.rejects(client.explain({ ...DECLINED, maxReasons: 1.5 }), { reason });
});

test("no applicants get no results", async (t) => {
  const client = await open(t);
  const { model, results } = await client.explainBatch({ model: "loans", applicants: [] });
  assert.deepEqual([model.name, results], ["loans", []]);
  assert.deepEqual(await collect(client.explainStream([])), []);
});

test("model metadata", async (t) => {
  const client = await open(t);
  const { models } = await client.listModels();
  const names = models.map(({ name }) => name).sort();
  assert.deepEqual(names, [
    "broken",
    "draft",
    "loans",
    "no_cutoff",
    "ratio",
    "unbalanced",
    "unrecorded",
  ]);
  const { model, limits } = await client.getModel({ model: "loans" });
  const terms = await collect(client.listTerms({ model: "loans", pageSize: 2 }));
  for (const parts of [model.features, terms]) {
    assert.deepEqual(
      parts.map(({ name }) => name),
      ["debt", "année", "職業"],
    );
  }
  assert.equal(limits.maxBatchRows, 10_000);
  assert.deepEqual(model.possibleScores?.rawScore, { low: -3.25, high: 2.25 });
  assert.deepEqual(model.trainingScores?.rawScore, { low: -3.25, high: 1.25 });
  assert.equal(model.provenance?.trainingRows, 160);
});

test("overlapping calls and streams each get their own answers", async (t) => {
  const client = await open(t);
  const kinds = ["declined", "approved", "null is missing", "infinity", "unseen level"].map(named);
  const calls = Array.from({ length: 40 }, () => kinds)
    .flat()
    .map(async (kind) => {
      check(kind, await client.explain(requestOf(kind)).catch((error: unknown) => ({ error })));
    });
  const streams = kinds.map(async (kind) => {
    const requests = new Array<ExplainRequest>(200).fill(requestOf(kind));
    const results = await collect(client.explainStream(requests));
    assert.equal(results.length, 200);
    for (const result of results) check(kind, result);
  });
  await Promise.all([...calls, ...streams]);
});

test("a stream takes requests only as fast as results are read", async (t) => {
  let [taken, read, released] = [0, 0, false];
  function* endless() {
    try {
      for (;;) yield { ...DECLINED, requestId: `paced-${taken++}` };
    } finally {
      released = true;
    }
  }
  const client = await open(t);
  for await (const { requestId } of client.explainStream(endless())) {
    assert.equal(requestId, `paced-${read++}`);
    if (read % WINDOW === 1) {
      // The reader stands still: the window fills, and other calls on the connection get through.
      await until(() => taken >= read + WINDOW);
      check(named("declined"), await client.explain(DECLINED));
    }
    assert.ok(taken <= read + WINDOW);
    if (read === 5 * WINDOW) break;
  }
  await until(() => released);
});

test("a source's failure comes after the results of what it gave", async (t) => {
  const failure = new Error("the database went away");
  function* failing() {
    yield DECLINED;
    throw failure;
  }
  const stream = (await open(t)).explainStream(failing());
  check(named("declined"), (await stream.next()).value ?? {});
  await assert.rejects(stream.next(), (error) => error === failure);
});

test("a silent server meets the deadline: the default, the client's or the call's", async (t) => {
  const server = await shared;
  const [client, brief] = [await open(t), { timeoutMs: 50 }];
  await client.explain(DECLINED);
  const calls = () => [
    connect(t, server.address, { timeoutMs: undefined }).explain(DECLINED),
    connect(t, server.address, brief).listModels(),
    client.explain(DECLINED, brief),
    client.explainStream(thenSilence(DECLINED), brief).next(),
  ];
  await server.frozen(() => Promise.all(calls().map((call) => assert.rejects(call, TIMED_OUT))));
  for (const timeoutMs of [0, NaN, Infinity]) {
    await assert.rejects(client.explain(DECLINED, { timeoutMs }), RangeError);
  }
});

test("a call that the server's gRPC layer drops is overload", async (t) => {
  const server = await Server.start("--max-waiting", "1");
  const client = connect(t, server.address);
  await client.listModels();
  const calls = await server.frozen(async () => {
    const sent = Array.from({ length: 200 }, () => client.listModels());
    await sleep(200);
    return sent;
  });
  const outcomes = await Promise.allSettled(calls);
  const dropped = calls.filter((_, at) => outcomes[at]?.status === "rejected");
  assert.ok(dropped.length > 0);
  const overloaded = { code: Status.RESOURCE_EXHAUSTED, reason: "ERROR_REASON_OVERLOADED" };
  await Promise.all(dropped.map((call) => assert.rejects(call, overloaded)));
});

test("a quiet source does not time a stream out", async (t) => {
  const client = await open(t);
  const { signal } = new AbortController();
  async function* late() {
    await sleep(200);
    await client.close();
    yield DECLINED;
  }
  await assert.rejects(client.explainStream(late(), { timeoutMs: 20, signal }).next(), CLOSED);
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("a signal cancels calls and streams with its reason", async (t) => {
  const [client, controller, reason] = [await open(t), new AbortController(), new Error("gone")];
  const { signal } = controller;
  const stream = client.explainStream(thenSilence(DECLINED), { signal });
  await stream.next();
  const calls: Promise<unknown>[] = [stream.next(), client.explain(DECLINED, { signal })];
  controller.abort(reason);
  calls.push(client.listModels({ signal }), client.explainStream([DECLINED], { signal }).next());
  await Promise.all(calls.map((call) => assert.rejects(call, (error) => error === reason)));
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("close lets calls finish, cancels streams and refuses more", async (t) => {
  const client = await open(t);
  const stream = client.explainStream([DECLINED, DECLINED]);
  await stream.next();
  const call = client.explain(DECLINED);
  await Promise.all([client.close(), assert.rejects(client.explain(DECLINED), CLOSED)]);
  check(named("declined"), await call);
  await assert.rejects(stream.next(), CLOSED);
});

for (const [type, load] of [
  ["module", 'import { TriadClient } from "triad-client"'],
  ["commonjs", 'const { TriadClient } = require("triad-client")'],
] as const) {
  test(`a ${type} program loads the package, and exits after close`, async () => {
    const program = `${load};
      const client = new TriadClient(process.argv[1], { timeoutMs: 600_000 });
      client.getModel({ model: "loans" })
        .then(({ model }) => console.log(model.library))
        .finally(() => client.close());`;
    const flags = [`--input-type=${type}`, "-e", program, (await shared).address];
    const options = { cwd: PACKAGE, timeout: 120_000 };
    const { stdout } = await promisify(execFile)(process.execPath, flags, options);
    assert.equal(stdout, "lightgbm\n");
  });
}
