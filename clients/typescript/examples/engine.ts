/**
 * A small decision engine. It decides on scored applications, and asks the sidecar about every one,
 * approvals too, so that the record and the drift alerts see all applicants.
 *
 * The decision never waits on the sidecar. An application is stored first, with its cutoff and
 * decision, and stays stored until its letter is ready or none is due. docs/clients.md has more.
 */
import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";

// In your own project, import these from "triad-client".
import {
  answerToJson,
  requestFromJson,
  requestToJson,
  Status,
  TriadClient,
  TriadError,
  type Explainer,
} from "../src/index.js";

export class Engine {
  // Two folders stand in for the engine's database.
  readonly #pending: string;
  readonly #letters: string;

  constructor(
    private readonly sidecar: Explainer,
    folder: string,
    private readonly print: (line: string) => void,
  ) {
    this.#pending = join(folder, "pending");
    this.#letters = join(folder, "letters");
    for (const each of [this.#pending, this.#letters]) mkdirSync(each, { recursive: true });
  }

  /** Declines an application if a policy rule fired, or if its score is above the cutoff. */
  async decide(defaultCutoff: number, application: string): Promise<void> {
    const request = requestFromJson(readFileSync(application, "utf8"));
    // A pricing tier may have a cutoff of its own.
    const { requestId, expectedRawScore = NaN, cutoff = defaultCutoff, policyCodes = [] } = request;
    const hasPurpose = request.purpose && request.purpose !== "PURPOSE_UNSPECIFIED";
    if (!requestId || ![expectedRawScore, cutoff].every(Number.isFinite) || hasPurpose) {
      throw new TypeError(
        "an application needs a requestId, a finite expectedRawScore and cutoff, and no purpose",
      );
    }
    const expectedDeclined = policyCodes.length > 0 || expectedRawScore > cutoff;
    const file = join(this.#pending, `${randomUUID()}.json`);
    write(file, requestToJson({ ...request, cutoff, expectedDeclined }));
    this.print(`${JSON.stringify(requestId)}: ${expectedDeclined ? "declined" : "approved"}`);
    await this.settle(file);
  }

  /**
   * Asks about a pending application, with the cutoff that decided it, and deletes the application
   * once its letter is stored or none is due.
   */
  async settle(file: string): Promise<void> {
    const request = requestFromJson(readFileSync(file, "utf8"));
    const id = JSON.stringify(request.requestId);
    let answer;
    try {
      answer = await this.sidecar.explain(request);
    } catch (error) {
      if (!(error instanceof TriadError)) throw error;
      this.print(`${id}: pending: ${remedy(error)}`);
      return;
    }
    const { notice, cautions, reasons } = answer.explanation;
    if (notice === "NOTICE_READY") {
      // The stored answer has the decision id, which finds the letter's proof in the record.
      write(join(this.#letters, basename(file)), answerToJson(answer));
      this.print(`${id}: letter ${answer.decisionId}`);
      for (const { code, text } of reasons) this.print(`  ${code}: ${text}`);
      rmSync(file);
    } else if (notice === "NOTICE_NOT_DUE") {
      rmSync(file);
    } else {
      // This includes an older server, which sends no notice.
      this.print(`${id}: pending: a person must look: ${[notice, ...cautions].join(" ")}`);
      // The sidecar has now counted this applicant toward drift, and must not count them again.
      write(file, requestToJson({ ...request, purpose: "PURPOSE_RETRY" }));
    }
  }

  pendingFiles(): string[] {
    const names = readdirSync(this.#pending).filter((name) => name.endsWith(".json"));
    return names.map((name) => join(this.#pending, name));
  }
}

function remedy({ code, reason = "ERROR_REASON_UNSPECIFIED", message }: TriadError): string {
  const down = code === Status.UNAVAILABLE || code === Status.DEADLINE_EXCEEDED;
  return down || reason === "ERROR_REASON_OVERLOADED"
    ? "ask again when the sidecar can answer"
    : `a person must look: ${reason} (${message})`;
}

/** Stores a file that only its owner can read, and that is never seen half written. */
function write(file: string, content: string): void {
  writeFileSync(`${file}.draft`, content, { mode: 0o600, flush: true });
  renameSync(`${file}.draft`, file);
}

/** Returns 0 when nothing is pending, 1 when something is, and 2 for a mistake. */
async function main([address, folder, cutoff, ...applications]: string[]): Promise<number> {
  if (!address || !folder || (cutoff !== undefined && !(cutoff.trim() && applications.length))) {
    throw new TypeError("usage: engine ADDRESS FOLDER [CUTOFF APPLICATION.json...]");
  }
  const sidecar = new TriadClient(address);
  const engine = new Engine(sidecar, folder, console.log);
  let mistakes = 0;
  for (const file of cutoff ? applications : engine.pendingFiles()) {
    try {
      await (cutoff ? engine.decide(Number(cutoff), file) : engine.settle(file));
    } catch (mistake) {
      // One bad file must delay no other applicant's letter.
      console.error(`${file}: ${String(mistake)}`);
      mistakes++;
    }
  }
  await sidecar.close();
  return mistakes ? 2 : Math.min(engine.pendingFiles().length, 1);
}

if (require.main === module) {
  main(process.argv.slice(2)).then(
    (status) => (process.exitCode = status),
    (mistake: unknown) => {
      console.error(String(mistake));
      process.exitCode = 2;
    },
  );
}
