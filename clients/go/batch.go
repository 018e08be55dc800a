package triad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"triad.example/client/triadv1"
)

// Batch is many applicants to explain in one call. A field with no comment means what it does in [Request].
type Batch struct {
	ID    string
	Model string
	Rows  []Features
	// RawScores is nil, or the score that the engine acted on for each row.
	RawScores   []float64
	ModelDigest string
	MaxReasons  int32
	// IncludeFeatures also fills each Explanation's Features.
	IncludeFeatures bool
	Digest          string
	Cutoff          *float64
}

// ExplainBatch returns a result for each row, in order. A bad applicant fails only their own row.
// A result's index is its row number in the decision record, as `triad replay --row` takes it.
// A batch past the server's limits, 10,000 rows by default, fails with [ErrLimitExceeded].
func (c *Client) ExplainBatch(ctx context.Context, batch Batch) ([]Result, error) {
	if batch.RawScores != nil && len(batch.RawScores) != len(batch.Rows) {
		return nil, refusal(ErrInvalidRequest, fmt.Sprintf("there are %d rows and %d RawScores", len(batch.Rows), len(batch.RawScores)), nil)
	}
	if len(batch.Rows) == 0 {
		return nil, nil
	}
	names, err := c.columnNames(ctx, batch)
	if err != nil {
		return nil, err
	}
	request := &triadv1.BatchExplainRequest{
		RequestId:           validText(batch.ID),
		Model:               validText(batch.Model),
		ExpectedRawScores:   batch.RawScores,
		ExpectedModelDigest: optional(batch.ModelDigest),
		MaxReasons:          batch.MaxReasons,
		IncludeFeatures:     batch.IncludeFeatures,
		Cutoff:              batch.Cutoff,
		ExpectedDigest:      optional(cmp.Or(batch.Digest, c.digest)),
	}
	for _, name := range names {
		request.Columns = append(request.Columns, columnOf(name, batch.Rows))
	}
	reply, err := c.stub.BatchExplain(ctx, request)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(batch.Rows))
	for row := range results {
		response, err := unpack(reply, row)
		if errors.Is(err, ErrFeatureInvalid) {
			// An omitted value was sent as unscorable, so only the client knows the true cause.
			err = cmp.Or(omissionError(batch.Rows[row], names), err)
		}
		results[row] = Result{ID: batch.ID, Response: response, Err: err}
	}
	return results, nil
}

// columnNames returns the names to send. If the rows differ in their names, it asks the server for
// the model's features, because a row may lack any other name.
func (c *Client) columnNames(ctx context.Context, batch Batch) ([]string, error) {
	names := slices.Sorted(maps.Keys(batch.Rows[0]))
	differs := func(row Features) bool { return len(row) != len(names) || omissionError(row, names) != nil }
	if !slices.ContainsFunc(batch.Rows, differs) {
		return names, nil
	}
	described, err := c.describe(ctx, batch.Model, batch.ModelDigest, batch.Digest)
	names = nil
	for _, feature := range described.GetModel().GetFeatures() {
		names = append(names, feature.Name)
	}
	return names, err
}

// unpack returns a row of the reply as Explain would have.
func unpack(reply *triadv1.BatchExplainResponse, row int) (*triadv1.ExplainResponse, error) {
	if err := applicantError(reply.Results[row].GetError()); err != nil {
		return nil, err
	}
	explanation := reply.Results[row].GetExplanation()
	for _, column := range reply.Features {
		explanation.Features = append(explanation.Features, &triadv1.FeatureExplanation{
			Name: column.Name,
			Channels: &triadv1.Channels{
				Information: column.Information[row],
				Density:     column.Density[row],
				Missingness: column.Missingness[row],
			},
			SupportWeight: column.SupportWeight[row],
			Missing:       column.Missing[row],
			Oov:           column.Oov[row],
		})
	}
	return &triadv1.ExplainResponse{RequestId: reply.RequestId, Model: reply.Model, Explanation: explanation}, nil
}
