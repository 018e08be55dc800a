import assert from "node:assert/strict";
import { test } from "node:test";

import { Metadata } from "@grpc/grpc-js";

import { columns, scalars, type Applicant } from "../src/applicant.js";
import { errorFromStatus } from "../src/errors.js";
import { TriadServiceService as service } from "../src/generated/triad/v1/service.js";
import { Status } from "../src/index.js";
import { explainMessage } from "../src/messages.js";

/** A length-delimited protobuf field of under 128 bytes. */
function field(number: number, ...parts: (string | Buffer)[]): Buffer {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.of(8 * number + 2, body.length), body]);
}

test("a feature named __proto__ reaches the wire", () => {
  const nullValue = Buffer.of(8, 0);
  const expected = field(3, field(1, field(1, "__proto__"), field(2, nullValue)));
  const parsed = JSON.parse('{"__proto__": null}') as Applicant;
  for (const features of [parsed, new Map([["__proto__", null]])]) {
    assert.deepEqual(service.explain.requestSerialize(explainMessage({ features })), expected);
    assert.deepEqual(columns([scalars(features)], ["__proto__"]), [
      { name: "__proto__", numbers: [NaN], texts: [], missing: [true], unscorable: [] },
    ]);
  }
});

test("a column of text keeps every digit, and has no level called Infinity", () => {
  const values = [2n ** 53n + 1n, 2 ** 60, 0.1 + 0.2, false, -Infinity, NaN];
  const rows = values.map((code) => scalars({ code }));
  assert.deepEqual(columns(rows, ["code"]), [
    {
      name: "code",
      numbers: [],
      texts: ["9007199254740993", "1152921504606846976", "0.30000000000000004", "0", "", ""],
      missing: [false, false, false, false, false, true],
      unscorable: [false, false, false, false, true, false],
    },
  ]);
});

test("a list is marked unscorable, and blank text is not, since it may be a level", () => {
  const rows = [["own"], "", null].map((home) => scalars({ home }));
  assert.deepEqual(columns(rows, ["home"])[0]?.unscorable, [true, false, false]);
});

function detail(reason: string, domain: string): Buffer {
  const info = field(2, field(1, reason), field(2, domain));
  return field(3, field(1, "type.googleapis.com/google.rpc.ErrorInfo"), info);
}

for (const [name, trailer, reason] of [
  ["TRIAD's", detail("ERROR_REASON_OVERLOADED", "triad"), "ERROR_REASON_OVERLOADED"],
  ["from a newer server", detail("ERROR_REASON_NEW", "triad"), undefined],
  ["from another domain", detail("ERROR_REASON_OVERLOADED", "proxy"), undefined],
  ["cut short", detail("ERROR_REASON_OVERLOADED", "triad").subarray(0, 20), undefined],
] as const) {
  test(`an error keeps its status when its details are ${name}`, () => {
    const metadata = new Metadata();
    metadata.set("grpc-status-details-bin", trailer);
    const error = errorFromStatus({ code: Status.RESOURCE_EXHAUSTED, details: "busy", metadata });
    assert.deepEqual([error.code, error.message, error.reason], [8, "busy", reason]);
  });
}
