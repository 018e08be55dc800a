// Replays tests/conformance/engines.json, whose README gives the format.
import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Engine } from "../examples/engine.js";
import { answerFromJson, type ExplainRequest } from "../src/index.js";
import { connect, FOLDER, ROOT, Server } from "./server.js";

interface Step {
  sidecar?: "down" | "older";
  application?: object;
  cutoff: number;
  edit?: [string, string];
  refused?: true;
  prints: string[];
  purposes: string[];
  pending: number;
}

const read = (...path: string[]) => readFileSync(join(...path), "utf8");
const stories = JSON.parse(read(ROOT, "tests/conformance/engines.json")) as Record<string, Step[]>;
const shared = Server.start();

for (const [name, steps] of Object.entries(stories)) {
  test(`engine: ${name}`, async (t) => {
    const up = connect(t, (await shared).address);
    const down = connect(t, `unix://${FOLDER}/nobody.sock`, { timeoutMs: 100 });
    const folder = mkdtempSync(join(FOLDER, "engine-"));
    const printedIds = [];
    for (const step of steps) {
      const printed: string[] = [];
      const purposes: unknown[] = [];
      const explain = async (request: ExplainRequest) => {
        purposes.push(request.purpose);
        const answer = await (step.sidecar === "down" ? down : up).explain(request);
        if (step.sidecar === "older") answer.explanation.notice = "NOTICE_UNSPECIFIED";
        return answer;
      };
      const engine = new Engine({ explain }, folder, (line) => printed.push(line));
      if (step.application) {
        const file = join(folder, "application.json");
        writeFileSync(file, JSON.stringify(step.application));
        const decided = engine.decide(step.cutoff, file);
        await (step.refused ? assert.rejects(decided, TypeError) : decided);
      } else {
        for (const file of engine.pendingFiles()) {
          if (step.edit) writeFileSync(file, read(file).replace(...step.edit));
          await engine.settle(file);
        }
      }
      const lines = printed.map((line) => line.replace(/ [0-9a-f]{32}| \(.*\)/, ""));
      const pending = readdirSync(join(folder, "pending")).length;
      assert.deepEqual([lines, purposes, pending], [step.prints, step.purposes, step.pending]);
      printedIds.push(...printed.flatMap((line) => /: letter (.*)/.exec(line)?.[1] ?? []));
    }
    const letters = readdirSync(join(folder, "letters")).map((file) =>
      read(folder, "letters", file),
    );
    const storedIds = letters.map((letter) => answerFromJson(letter).decisionId);
    assert.deepEqual(storedIds.sort(), printedIds.sort());
  });
}
