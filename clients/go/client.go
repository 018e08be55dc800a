// Package triad asks a TRIAD server why an applicant got their score.
//
// Make one [Client] and share it. Replies are the generated messages of package triadv1, and
// every failed call gives an [*Error].
package triad

import (
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"triad.example/client/triadv1"
)

// Client is a connection to a server, or to its replicas. It is safe for concurrent use.
type Client struct {
	stub  triadv1.TriadServiceClient
	close func() error
}

// New returns a client for "host:port" or "unix:///path". Calls take turns over all the addresses
// that a host name has. It connects at the first call, so the server need not be up yet.
func New(address string, options ...Option) (*Client, error) {
	settings := defaults(address)
	for _, option := range options {
		option(settings)
	}
	target, dialOptions, err := settings.dial()
	if err != nil {
		return nil, err
	}
	connection, err := grpc.NewClient(target, dialOptions...)
	if err != nil {
		return nil, err
	}
	return &Client{triadv1.NewTriadServiceClient(connection), sync.OnceValue(connection.Close)}, nil
}

// Close cancels the calls under way and frees the connections. Closing twice is harmless.
func (c *Client) Close() error { return c.close() }

// Request is one applicant to explain. Only Features is required. With encoding/json it is stored
// and read back as proto JSON: see [Request.MarshalJSON].
type Request struct {
	// ID is echoed, and written to the server's logs: keep personal data out of it.
	ID string
	// Model may be empty when the server holds only one.
	Model    string
	Features Features
	// RawScore is the score that the engine acted on. If the server's differs, the call fails
	// with ErrScoreMismatch. It is a pointer because 0 is a score.
	RawScore *float64
	// ModelDigest is the model_digest that `triad export` gave with the engine's model. It selects
	// the server's current or previous version, and the call fails with ErrDigestMismatch if
	// neither has it.
	ModelDigest string
	// MaxReasons is the most reasons to return; 0 means the bundle's default.
	MaxReasons int32
}

// Result is what became of one applicant in a stream or batch. Either Response or Err is set.
type Result struct {
	ID       string
	Response *triadv1.ExplainResponse
	Err      error
}

// Explain returns one applicant's channels and reasons.
func (c *Client) Explain(ctx context.Context, request Request) (*triadv1.ExplainResponse, error) {
	return c.stub.Explain(ctx, request.message())
}

// ListModels returns the names and digests of the loaded models.
func (c *Client) ListModels(ctx context.Context) (*triadv1.ListModelsResponse, error) {
	return c.stub.ListModels(ctx, &triadv1.ListModelsRequest{})
}

// GetModel describes a model and the server's limits. Either argument may be empty, as in [Request].
func (c *Client) GetModel(ctx context.Context, model, modelDigest string) (*triadv1.GetModelResponse, error) {
	return c.stub.GetModel(ctx, &triadv1.GetModelRequest{Model: model, ExpectedModelDigest: optional(modelDigest)})
}

// Stub returns the generated client, for ListTerms or for batches that are already in columns.
// Its unary calls have the same deadlines, retries and errors as the Client's.
func (c *Client) Stub() triadv1.TriadServiceClient { return c.stub }

func (r Request) message() *triadv1.ExplainRequest {
	return &triadv1.ExplainRequest{
		RequestId:           validText(r.ID),
		Model:               validText(r.Model),
		Features:            r.Features.message(),
		ExpectedRawScore:    r.RawScore,
		ExpectedModelDigest: optional(r.ModelDigest),
		MaxReasons:          r.MaxReasons,
	}
}

// optional leaves a field unset when its text is empty.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	text = validText(text)
	return &text
}

// validText replaces invalid UTF-8. A message that holds any cannot be sent, and would end a stream.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
