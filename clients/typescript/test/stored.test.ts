import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";

import {
  answerFromJson,
  answerToJson,
  modelToJson,
  requestFromJson,
  requestToJson,
  type ExplainRequest,
} from "../src/index.js";
import { Model } from "../src/generated/triad/v1/model.js";
import { cases, check, DECLINED, requestOf } from "./cases.js";
import { connect, PACKAGE, Server } from "./server.js";

const storeAndRead = (request: ExplainRequest) => requestFromJson(requestToJson(request));

test("a stored request is proto JSON", () => {
  const values = { nan: NaN, infinite: Infinity, date: new Date(), code: 2n ** 53n + 1n };
  const features = new Map(Object.entries({ ...values, omitted: undefined }));
  assert.deepEqual(JSON.parse(requestToJson({ requestId: "a", features, expectedRawScore: NaN })), {
    requestId: "a",
    model: "",
    maxReasons: 0,
    policyCodes: [],
    purpose: "PURPOSE_UNSPECIFIED",
    expectedRawScore: "NaN",
    features: { nan: null, infinite: [], date: [], code: "9007199254740993" },
  });
  const stored = '{"expected_raw_score": "0.5", "model": null, "features": {"debt": null}}';
  assert.deepEqual(requestFromJson(stored), { expectedRawScore: 0.5, features: { debt: null } });
});

test("stored requests and answers keep their outcomes", async (t) => {
  const client = connect(t, (await Server.start()).address);
  const { model } = await client.getModel({ model: "loans" });
  for (const each of cases.applicants) {
    const request = storeAndRead(requestOf(each, model.ref));
    const outcome = await client.explain(request).catch((error: unknown) => ({ error }));
    check(each, outcome);
    if ("explanation" in outcome) assert.deepEqual(answerFromJson(answerToJson(outcome)), outcome);
  }
  for (const value of [NaN, Infinity, null, ""]) {
    for (const field of ["expectedRawScore", "cutoff"]) {
      await assert.rejects(client.explain(storeAndRead({ ...DECLINED, [field]: value })), {
        reason: "ERROR_REASON_INVALID_REQUEST",
      });
    }
  }
  assert.ok(model.provenance?.versions.has("lightgbm"));
  assert.deepEqual(Model.fromJSON(JSON.parse(modelToJson(model))).provenance, model.provenance);
});

test("an answer from another client has its zero and empty fields filled in", () => {
  const { explanation } = answerFromJson('{"explanation": {"raw_score": 1}, "newer": true}');
  assert.deepEqual([explanation.rawScore, explanation.intercept, explanation.reasons], [1, 0, []]);
  assert.equal(explanation.notice, "NOTICE_UNSPECIFIED");
});

test("stored doubles keep every bit", () => {
  for (let seed = 0; seed < 2000; seed++) {
    const x = createHash("sha256").update(String(seed)).digest().readDoubleLE();
    if (Number.isNaN(x)) continue;
    const { features, expectedRawScore } = storeAndRead({ features: { x }, expectedRawScore: x });
    assert.deepEqual([features, expectedRawScore], [{ x }, x]);
  }
});

test("bad JSON is refused without its values", () => {
  const scores = ['""', '"secret"', "true"].map((score) => `{"expectedRawScore": ${score}}`);
  const shapes = ["", "null", "[]", "{} {}", '{"features": ["secret"]}', '{"features": secret}'];
  for (const json of [
    ...scores,
    ...shapes,
    '{"rawScore": 1}',
    '{"cutoff": ""}',
    '{"policyCodes": "secret"}',
    '{"expectedDeclined": "secret"}',
    '{"purpose": "secret"}',
    '{"constructor": 1}',
  ]) {
    for (const read of [requestFromJson, answerFromJson]) {
      assert.throws(() => read(json), { name: "TypeError", message: /^not a stored(?!.*secret)/ });
    }
  }
});

test("the README's recipe for testing an engine passes", async () => {
  const readme = readFileSync(join(PACKAGE, "README.md"), "utf8");
  const recipe = /## Test your engine.*?```js\n(.*?)```/s.exec(readme)?.[1] ?? assert.fail();
  // With this variable set, the child would report to this runner and print nothing readable.
  const env = { ...process.env, NODE_TEST_CONTEXT: undefined };
  const flags = ["--test-reporter=tap", "--input-type=module", "-e", recipe];
  const { stdout } = await promisify(execFile)(process.execPath, flags, { cwd: PACKAGE, env });
  assert.match(stdout, /^# pass 1$/m);
});
