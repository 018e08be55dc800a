import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { connect, FOLDER, replay, Server } from "./server.js";

// Each row has a year of its own, by which replay's output is recognised.
const FIRST_YEAR = 7654320;

test("rows keep their numbers in the record", async (t) => {
  const record = join(FOLDER, "record");
  const server = await Server.start("--record", record);
  const applicants = [new Date(), "0.5", Infinity, 0.5].map((debt, row) => {
    return { debt, année: FIRST_YEAR + row, 職業: "café" };
  });
  const rowIds = applicants.map((_, row) => `loan-${row}`);
  const { results } = await connect(t, server.address).explainBatch({
    model: "loans",
    applicants,
    rowIds,
    purpose: "PURPOSE_SHADOW",
  });
  await server.stop();
  assert.deepEqual(
    results.map(({ error }) => !error),
    [false, true, false, true],
  );
  for (const [row, { decisionId, error }] of results.entries()) {
    const printed = replay(record, row);
    for (const part of [String(FIRST_YEAR + row), decisionId, `loan-${row}`, "shadow"]) {
      assert.ok(part && printed.includes(part), printed);
    }
    assert.equal(printed.includes("declined"), !error, printed);
  }
});
