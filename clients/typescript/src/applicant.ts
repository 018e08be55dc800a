import { status } from "@grpc/grpc-js";

import { TriadError } from "./errors.js";
import type { Column } from "./generated/triad/v1/batch.js";

/** `null` and NaN mean missing. Nothing else does: `undefined` and blank text are refused. */
export type FeatureValue = number | bigint | string | boolean | null;

/**
 * An object or a `Map` with a {@link FeatureValue} for every feature of the model. Other names are
 * ignored whatever they hold, so an engine's own application object will do.
 */
export type Applicant = object;

// Stands for a Date, an array and the like. Only the server knows whether the name is a feature,
// and if so it refuses the value: by name, and for that applicant alone.
export const UNSCORABLE: object = [];

type Scalar = Exclude<FeatureValue, bigint> | object;
type Row = ReadonlyMap<string, Scalar>;

/** Converts an applicant's values for sending. A value that is `undefined` is left out. */
export function scalars(applicant: Applicant): Map<string, Scalar> {
  const entries: Iterable<[string, unknown]> =
    applicant instanceof Map ? applicant : Object.entries(applicant);
  const values = new Map<string, Scalar>();
  for (const [name, value] of entries) {
    if (value !== undefined) values.set(name, scalar(value));
  }
  return values;
}

function scalar(value: unknown): Scalar {
  switch (typeof value) {
    case "number":
      return Number.isNaN(value) ? null : value;
    case "bigint":
      // As a double, a long code could become its neighbour.
      return value.toString();
    case "string":
    case "boolean":
      return value;
    default:
      return value === null ? null : UNSCORABLE;
  }
}

/** Returns the rows' names, or undefined if some row has a name that another lacks. */
export function sharedNames(rows: readonly Row[]): string[] | undefined {
  const names = Array.from(rows[0]?.keys() ?? []);
  const alike = (row: Row) => row.size === names.length && names.every((name) => row.has(name));
  return rows.every(alike) ? names : undefined;
}

/** Makes a column for each name: of numbers, or of text if any of its values is not a number. */
export function columns(rows: readonly Row[], names: readonly string[]): Column[] {
  return names.map((name) => {
    const values = rows.map((row, index) => {
      const value = row.get(name);
      if (value === undefined) throw omissionError(name, index);
      return value;
    });
    const missing = values.map((value) => value === null);
    const unscorable = values.some(isUnscorable) ? values.map(isUnscorable) : [];
    const column = { name, missing, unscorable, numbers: [], texts: [] };
    return values.some((value) => typeof value === "string" || value === UNSCORABLE)
      ? { ...column, texts: values.map(asText) }
      : { ...column, numbers: values.map((value) => Number(value ?? NaN)) };
  });
}

/** Finds a value that no text can stand for, as even blank text may be a model's level. */
function isUnscorable(value: unknown): boolean {
  return value === UNSCORABLE || value === Infinity || value === -Infinity;
}

function asText(value: Scalar): string {
  if (typeof value === "string") return value;
  const number = typeof value === "object" ? NaN : Number(value);
  if (!Number.isFinite(number)) return ""; // The row is marked missing or unscorable.
  // String() pads a large integer with zeros, which would spell another level.
  return String(Number.isInteger(number) ? BigInt(number) : number);
}

/** Refuses the batch. A column cannot say that a row omits it, and "missing" would be a guess. */
function omissionError(feature: string, row: number): TriadError {
  return new TriadError(
    `row ${row} omits '${feature}'; send null where it is missing`,
    status.INVALID_ARGUMENT,
    "ERROR_REASON_FEATURE_OMITTED",
    { feature, row: String(row) },
  );
}
