import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { status, type StatusObject } from "@grpc/grpc-js";

import { ErrorReason, type Error as ErrorMessage } from "./generated/triad/v1/errors.js";

/** Why a call, or one applicant in a stream or batch, has no answer. */
export class TriadError extends Error {
  override readonly name = "TriadError";

  constructor(
    message: string,
    /** The gRPC status code. */
    readonly code: status,
    /** Undefined for a failure of the transport, and for a reason newer than this client. */
    readonly reason?: ErrorReason,
    /** The details that the contract lists for the reason, such as `feature`. */
    readonly metadata: Readonly<Record<string, string>> = {},
  ) {
    super(message);
  }
}

export function closedError(): TriadError {
  return new TriadError("the client is closed", status.CANCELLED);
}

export function invalidRequest(message: string): TriadError {
  return new TriadError(message, status.INVALID_ARGUMENT, "ERROR_REASON_INVALID_REQUEST");
}

/** Throws if a reply lacks a part, because no letter may rest on an incomplete reply. */
export function required<T>(part: T | undefined): T {
  if (part === undefined) throw new TriadError("the server's reply is incomplete", status.INTERNAL);
  return part;
}

export function errorFromMessage({ message, code, reason, metadata }: ErrorMessage): TriadError {
  // eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment -- a gRPC code by contract
  return new TriadError(message, code, knownReason(reason), Object.fromEntries(metadata));
}

/** Converts the status of a failed call, which the caller must not have cancelled. */
export function errorFromStatus({ details, code, metadata }: StatusObject): TriadError {
  if (code === status.CANCELLED) {
    // The server's gRPC layer cancels the calls that it has no room to queue.
    const message = `the server dropped the call: ${details}`;
    return new TriadError(message, status.RESOURCE_EXHAUSTED, "ERROR_REASON_OVERLOADED");
  }
  const info = errorInfo(metadata.get("grpc-status-details-bin")[0]);
  if (!info) return new TriadError(details, code);
  const entries = fields(info, 3).map((entry) => [text(entry, 1), text(entry, 2)] as const);
  return new TriadError(details, code, knownReason(text(info, 1)), Object.fromEntries(entries));
}

function knownReason(name: string): ErrorReason | undefined {
  return Object.values(ErrorReason).find((known) => known === name && known !== "UNRECOGNIZED");
}

/**
 * Finds TRIAD's ErrorInfo within a trailer. grpc-js has no decoder for these three messages:
 * Status {details = 3}, Any {type_url = 1, value = 2} and
 * ErrorInfo {reason = 1, domain = 2, metadata = 3}.
 */
function errorInfo(trailer: string | Buffer | undefined): Uint8Array | undefined {
  if (!Buffer.isBuffer(trailer)) return undefined;
  try {
    return fields(trailer, 3)
      .filter((detail) => text(detail, 1).endsWith("/google.rpc.ErrorInfo"))
      .flatMap((detail) => fields(detail, 2))
      .find((info) => text(info, 2) === "triad");
  } catch {
    // Details garbled by a proxy must not hide the status itself.
    return undefined;
  }
}

function fields(message: Uint8Array, wanted: number): Uint8Array[] {
  const found = [];
  for (const reader = new BinaryReader(message); reader.pos < reader.len;) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) found.push(reader.bytes());
    else reader.skip(type, number);
  }
  return found;
}

function text(message: Uint8Array, wanted: number): string {
  return new TextDecoder().decode(fields(message, wanted)[0]);
}
