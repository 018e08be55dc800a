import assert from "node:assert/strict";
import { execFileSync, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { after, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { TriadClient, type ClientOptions } from "../src/index.js";

export const PACKAGE = resolve(__dirname, "../..");
export const ROOT = resolve(PACKAGE, "../..");
/** The bundles and certificates, which the first server writes. */
export const FOLDER = mkdtempSync(join(tmpdir(), "triad-"));

const PYTHON = process.env.TRIAD_PYTHON ?? ".venv/bin/python";
const started: Server[] = [];

after(async () => {
  await Promise.all(started.map((server) => server.stop("SIGKILL")));
  rmSync(FOLDER, { recursive: true });
});

export async function until(condition: () => unknown): Promise<void> {
  const deadline = Date.now() + 120_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "gave up waiting");
    await sleep(20);
  }
}

/** A client with a deadline that a loaded machine can meet, closed when the test ends. */
export function connect(t: TestContext, target: string, options?: ClientOptions): TriadClient {
  const client = new TriadClient(target, { timeoutMs: 120_000, ...options });
  t.after(() => client.close());
  return client;
}

/** Returns what `triad replay` prints for one row of a batch, with the applicant's values. */
export function replay(record: string, row: number): string {
  const command = ["-m", "triad_server", "replay", record, "--inputs", `--row=${row}`];
  return execFileSync(PYTHON, command, { cwd: ROOT, encoding: "utf8" });
}

/** The conformance server, in a process of its own. */
export class Server {
  address = "";
  readonly #lines: string[] = [];
  readonly #process: ChildProcess;
  readonly #closed: Promise<unknown>;

  private constructor(flags: string[]) {
    const child = spawn(PYTHON, ["-m", "tests.conformance.server", FOLDER, ...flags], {
      cwd: ROOT,
      stdio: ["ignore", "ignore", "pipe"],
    });
    createInterface(child.stderr).on("line", (line) => this.#lines.push(line));
    this.#process = child;
    this.#closed = once(child, "close");
    started.push(this);
  }

  static async start(...flags: string[]): Promise<Server> {
    const server = new Server(flags);
    const serving = () => server.logged('"message": "serving"')[0];
    await until(() => serving() ?? server.#process.exitCode !== null);
    const line = serving() ?? assert.fail(server.#lines.join("\n"));
    [server.address] = (JSON.parse(line) as { addresses: [string] }).addresses;
    return server;
  }

  logged(text: string): string[] {
    return this.#lines.filter((line) => line.includes(text));
  }

  /** Runs `steps` while the server holds its connections and answers nothing. */
  async frozen<T>(steps: () => Promise<T>): Promise<T> {
    this.#process.kill("SIGSTOP");
    try {
      return await steps();
    } finally {
      this.#process.kill("SIGCONT");
    }
  }

  async stop(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    this.#process.kill(signal);
    await this.#closed;
  }
}
