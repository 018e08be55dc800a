package triad

import (
	"context"
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"triad.example/client/triadv1"
)

// Targets for errors.Is. [triadv1.ErrorReason] says what each means and what metadata it has.
var (
	ErrInvalidRequest       error = reason(triadv1.ErrorReason_ERROR_REASON_INVALID_REQUEST)
	ErrFeatureOmitted       error = reason(triadv1.ErrorReason_ERROR_REASON_FEATURE_OMITTED)
	ErrFeatureInvalid       error = reason(triadv1.ErrorReason_ERROR_REASON_FEATURE_INVALID)
	ErrModelRequired        error = reason(triadv1.ErrorReason_ERROR_REASON_MODEL_REQUIRED)
	ErrModelNotFound        error = reason(triadv1.ErrorReason_ERROR_REASON_MODEL_NOT_FOUND)
	ErrDigestMismatch       error = reason(triadv1.ErrorReason_ERROR_REASON_DIGEST_MISMATCH)
	ErrScoreMismatch        error = reason(triadv1.ErrorReason_ERROR_REASON_SCORE_MISMATCH)
	ErrDecisionMismatch     error = reason(triadv1.ErrorReason_ERROR_REASON_DECISION_MISMATCH)
	ErrLimitExceeded        error = reason(triadv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED)
	ErrOverloaded           error = reason(triadv1.ErrorReason_ERROR_REASON_OVERLOADED)
	ErrReconciliationFailed error = reason(triadv1.ErrorReason_ERROR_REASON_RECONCILIATION_FAILED)
	ErrShuttingDown         error = reason(triadv1.ErrorReason_ERROR_REASON_SHUTTING_DOWN)
	ErrInternal             error = reason(triadv1.ErrorReason_ERROR_REASON_INTERNAL)
	ErrRecordFailed         error = reason(triadv1.ErrorReason_ERROR_REASON_RECORD_FAILED)

	// ErrUnavailable matches a server that cannot be reached, is shutting down, or cannot write its
	// decision record. Each is worth another try.
	ErrUnavailable = status.Error(codes.Unavailable, "the server is unavailable")
)

type reason triadv1.ErrorReason

func (r reason) Error() string { return triadv1.ErrorReason(r).String() }

// Error is the failure of a call, or of one applicant in a stream or batch. With errors.Is it
// matches this package's Err values, context.DeadlineExceeded and context.Canceled.
type Error struct {
	Code codes.Code
	// Reason is unspecified when gRPC itself failed the call, or the reason is newer than this client.
	Reason triadv1.ErrorReason
	// Message is for people. It names features, never an applicant's values.
	Message string
	// Metadata holds the reason's details, such as "feature".
	Metadata map[string]string
}

func (e *Error) Error() string { return fmt.Sprintf("triad: %s: %s", e.Code, e.Message) }

// Is lets errors.Is match the error by its reason or its code.
func (e *Error) Is(target error) bool {
	switch target {
	case ErrUnavailable:
		return e.Code == codes.Unavailable
	case context.DeadlineExceeded:
		return e.Code == codes.DeadlineExceeded
	case context.Canceled:
		return e.Code == codes.Canceled
	}
	return target == reason(e.Reason)
}

// GRPCStatus lets status.Code and status.FromError read the error.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

// callError converts a gRPC error to an [*Error]. The call's context and connection show whether
// the caller cancelled it.
func callError(ctx context.Context, connection *grpc.ClientConn, err error) error {
	if err == nil {
		return nil
	}
	received := status.Convert(err)
	byCaller := ctx.Err() == context.Canceled || connection.GetState() == connectivity.Shutdown
	// The server's gRPC layer cancels the calls that it has no room to queue.
	if received.Code() == codes.Canceled && !byCaller {
		return &Error{Code: codes.ResourceExhausted, Reason: triadv1.ErrorReason_ERROR_REASON_OVERLOADED,
			Message: "the server dropped the call: " + received.Message()}
	}
	failure := &Error{Code: received.Code(), Message: received.Message()}
	for _, detail := range received.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == "triad" {
			failure.Reason = triadv1.ErrorReason(triadv1.ErrorReason_value[info.Reason])
			failure.Metadata = info.Metadata
		}
	}
	return failure
}

func applicantError(failure *triadv1.Error) error {
	if failure == nil {
		return nil
	}
	return &Error{codes.Code(failure.Code), failure.Reason, failure.Message, failure.Metadata}
}

// refusal makes the error that the server would give, for input that cannot even be sent to it.
func refusal(why error, message string, metadata map[string]string) error {
	return &Error{codes.InvalidArgument, triadv1.ErrorReason(why.(reason)), message, metadata}
}
