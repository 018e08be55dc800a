// Package triad asks a TRIAD server why an applicant got their score.
//
// Make one [Client] and share it. Replies are the generated messages of package triadv1, and
// every failed call gives an [*Error].
package triad

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"triad.example/client/triadv1"
)

// Client is a connection to a server, or to its replicas. It is safe for concurrent use.
type Client struct {
	stub   triadv1.TriadServiceClient
	close  func() error
	digest string
	// The connection's state tells a call that Close cancelled from one that the server dropped.
	connection *grpc.ClientConn
}

// New returns a client for "host:port" or "unix:///path". Calls go round-robin over all the
// addresses of a host name. The client connects at the first call, so the server need not be up yet.
func New(address string, options ...Option) (*Client, error) {
	settings := defaults(address)
	for _, option := range options {
		option(settings)
	}
	if settings.pinned && settings.digest == "" {
		return nil, errors.New("triad: WithDigest was given an empty digest, which would pin nothing")
	}
	target, dialOptions, err := settings.dial()
	if err != nil {
		return nil, err
	}
	connection, err := grpc.NewClient(target, dialOptions...)
	if err != nil {
		return nil, err
	}
	return &Client{triadv1.NewTriadServiceClient(connection), sync.OnceValue(connection.Close), settings.digest, connection}, nil
}

// Close cancels the calls under way and frees the connections. Closing twice is harmless.
func (c *Client) Close() error { return c.close() }

// Request is one applicant to explain. Only Features is required. With encoding/json it is stored
// and read back as proto JSON: see [Request.MarshalJSON].
type Request struct {
	// ID is what the decision record is searched by. It is echoed, and written to the server's
	// logs: keep personal data out of it.
	ID string
	// Model may be empty when the server holds only one, or when a digest is given.
	Model    string
	Features Features
	// RawScore is the score that the engine acted on. If the server's differs, the call fails
	// with ErrScoreMismatch. It is a pointer because 0 is a score.
	RawScore *float64
	// ModelDigest is the model_digest that `triad export` gave with the engine's model. It pins the
	// scoring model alone. The call fails with ErrDigestMismatch if no loaded version has it.
	ModelDigest string
	// MaxReasons is the most reasons to return; 0 means the bundle's default. A code for the
	// number of inquiries may follow them.
	MaxReasons int32
	// Digest is a version's digest, from `triad inspect`. It pins the wording and policy as well as
	// the model, or the call fails with ErrDigestMismatch. If empty, the digest from [WithDigest] is used.
	Digest string
	// Cutoff is a raw score that takes the place of the bundle's cutoff, as for one pricing tier.
	Cutoff *float64
	// PolicyCodes are the engine's own rules that fired, from the catalog's policy_codes. They decline
	// the applicant, and come first among the reasons.
	PolicyCodes []string
	// Declined is the decision that the engine made. If the cutoff and PolicyCodes give another, the
	// call fails with ErrDecisionMismatch.
	Declined *bool
	// Purpose says whether the engine acts on the answer. The zero value means that it does.
	Purpose triadv1.Purpose
}

// Result is what became of one applicant in a stream or batch. Either Response or Err is set.
type Result struct {
	// ID is the request's, or the row's in a batch that has RowIDs.
	ID string
	// DecisionID finds this result in the decision record. A batch's failed row has one too.
	DecisionID string
	Response   *triadv1.ExplainResponse
	Err        error
}

// Explain returns one applicant's channels and reasons.
func (c *Client) Explain(ctx context.Context, request Request) (*triadv1.ExplainResponse, error) {
	return c.stub.Explain(ctx, request.message(c.digest))
}

// ListModels returns the names and digests of the loaded models.
func (c *Client) ListModels(ctx context.Context) (*triadv1.ListModelsResponse, error) {
	return c.stub.ListModels(ctx, &triadv1.ListModelsRequest{})
}

// GetModel describes a model and the server's limits. Either argument may be empty, as in [Request].
func (c *Client) GetModel(ctx context.Context, model, modelDigest string) (*triadv1.GetModelResponse, error) {
	return c.describe(ctx, model, modelDigest, "")
}

// GetVersion is [Client.GetModel] for the version with this digest, as in Request.Digest.
func (c *Client) GetVersion(ctx context.Context, model, digest string) (*triadv1.GetModelResponse, error) {
	return c.describe(ctx, model, "", digest)
}

func (c *Client) describe(ctx context.Context, model, modelDigest, digest string) (*triadv1.GetModelResponse, error) {
	return c.stub.GetModel(ctx, &triadv1.GetModelRequest{
		Model:               validText(model),
		ExpectedModelDigest: optional(modelDigest),
		ExpectedDigest:      optional(cmp.Or(digest, c.digest)),
	})
}

// Stub returns the generated client, for ListTerms or for batches that are already in columns.
// Its unary calls have the same deadlines, retries and errors as the Client's. It sends requests
// as they are, so [WithDigest] does not apply.
func (c *Client) Stub() triadv1.TriadServiceClient { return c.stub }

func (r Request) message(defaultDigest string) *triadv1.ExplainRequest {
	return &triadv1.ExplainRequest{
		RequestId:           validText(r.ID),
		Model:               validText(r.Model),
		Features:            r.Features.message(),
		ExpectedRawScore:    r.RawScore,
		ExpectedModelDigest: optional(r.ModelDigest),
		MaxReasons:          r.MaxReasons,
		Cutoff:              r.Cutoff,
		ExpectedDigest:      optional(cmp.Or(r.Digest, defaultDigest)),
		PolicyCodes:         validTexts(r.PolicyCodes),
		ExpectedDeclined:    r.Declined,
		Purpose:             r.Purpose,
	}
}

// optional returns nil for empty text, which leaves a protobuf field unset.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	text = validText(text)
	return &text
}

// validText replaces invalid UTF-8. Protobuf refuses to send it, and that failure would end a stream.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func validTexts(texts []string) (valid []string) {
	for _, text := range texts {
		valid = append(valid, validText(text))
	}
	return valid
}
