export { status as Status } from "@grpc/grpc-js";

export type { Applicant, FeatureValue } from "./applicant.js";
export type { ChangesAnswer, ChangesRequest, LeverRequest } from "./changes.js";
export type { TlsOptions } from "./channel.js";
export { TriadClient, type CallOptions, type ClientOptions, type Explainer } from "./client.js";
export { TriadError } from "./errors.js";
export type { FeatureColumn } from "./generated/triad/v1/batch.js";
export type {
  Alternatives,
  Change,
  Counteroffer,
  Plan,
  Supply,
} from "./generated/triad/v1/changes.js";
export { ChangeStatus } from "./generated/triad/v1/changes.js";
export { ErrorReason } from "./generated/triad/v1/errors.js";
export {
  Baseline,
  Caution,
  Notice,
  ReasonDirection,
  ReasonGroup,
  ReasonStatus,
  ReasonSubtype,
} from "./generated/triad/v1/explanation.js";
export type {
  Channels,
  Explanation,
  FeatureExplanation,
  Reason,
} from "./generated/triad/v1/explanation.js";
export { Adverse, FeatureKind, Mode, Move } from "./generated/triad/v1/model.js";
export type {
  Catalog,
  Feature,
  Interval,
  Lever,
  Model,
  ModelRef,
  Provenance,
  ScoreRange,
  Term,
} from "./generated/triad/v1/model.js";
export { Purpose } from "./generated/triad/v1/service.js";
export type { Limits, ListModelsResponse } from "./generated/triad/v1/service.js";
export type {
  Answer,
  BatchAnswer,
  BatchRequest,
  BatchResult,
  ExplainRequest,
  ModelSelector,
  StreamResult,
} from "./messages.js";
export {
  answerFromJson,
  answerToJson,
  modelToJson,
  requestFromJson,
  requestToJson,
} from "./stored.js";
