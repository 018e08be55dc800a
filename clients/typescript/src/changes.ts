import { invalidRequest, required } from "./errors.js";
import type { Counteroffer } from "./generated/triad/v1/changes.js";
import { Move, type Lever, type ModelRef } from "./generated/triad/v1/model.js";
import type * as wire from "./generated/triad/v1/service.js";
import { explainMessage, optionalScore, textList, type ExplainRequest } from "./messages.js";

/** A lever of the catalog, narrowed. It keeps the catalog's value of whatever is left out. */
export type LeverRequest = Pick<Lever, "field"> & Partial<Lever>;

/** One applicant for whom to find a counteroffer. `maxReasons` is ignored. */
export interface ChangesRequest extends ExplainRequest {
  /** The only levers that may move. By default, all the catalog's. */
  levers?: readonly LeverRequest[] | undefined;
}

/** One applicant's counteroffer, and the model that gave it. */
export interface ChangesAnswer {
  requestId: string;
  /** Finds this answer in the decision record. Store it with the offer. */
  decisionId: string;
  model: ModelRef;
  counteroffer: Counteroffer;
}

export function changesMessage(
  request: ChangesRequest,
  defaultDigest?: string,
): wire.WhatWouldChangeRequest {
  const { levers = [] } = request;
  return { ...explainMessage(request, defaultDigest), levers: Array.from(levers, leverMessage) };
}

/** Refuses a misspelt or mistyped member. Ignoring a bound would offer what no product allows. */
function leverMessage(lever: LeverRequest): Lever {
  const {
    field,
    move = "MOVE_UNSPECIFIED",
    least,
    most,
    levels = [],
    orSupply = false,
    ...unknown
  } = lever;
  const isMove = move !== "UNRECOGNIZED" && Object.hasOwn(Move, move);
  if (
    typeof field !== "string" ||
    typeof orSupply !== "boolean" ||
    !isMove ||
    Object.keys(unknown).length
  ) {
    throw invalidRequest(
      "a lever must have a field, and may have a move, least, most, levels and orSupply",
    );
  }
  return {
    field,
    move,
    least: optionalScore(least),
    most: optionalScore(most),
    levels: textList(levels, "a lever's levels"),
    orSupply,
  };
}

export function changesAnswer(reply: wire.WhatWouldChangeResponse): ChangesAnswer {
  return { ...reply, model: required(reply.model), counteroffer: required(reply.counteroffer) };
}
