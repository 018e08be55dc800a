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
	Purpose         triadv1.Purpose
	// RowIDs is nil, or the engine's id for each row. The decision record keeps it, also after an
	// erasure: keep personal data out of it.
	RowIDs []string
	// PolicyCodes is nil, or the rules that fired for each row.
	PolicyCodes [][]string
	// Declined is nil, or the decision that the engine made for each row.
	Declined []bool
}

// ExplainBatch returns a result for each row, in order. A bad applicant fails only their own row.
// A result's index is its row number in the decision record, as `triad replay --row` takes it.
// A batch past the server's limits, 10,000 rows by default, fails with [ErrLimitExceeded].
func (c *Client) ExplainBatch(ctx context.Context, batch Batch) ([]Result, error) {
	err := cmp.Or(
		onePerRow("RawScores", batch.RawScores, batch.Rows),
		onePerRow("RowIDs", batch.RowIDs, batch.Rows),
		onePerRow("PolicyCodes", batch.PolicyCodes, batch.Rows),
		onePerRow("Declined", batch.Declined, batch.Rows),
	)
	if err != nil || len(batch.Rows) == 0 {
		return nil, err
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
		Purpose:             batch.Purpose,
		RowIds:              validTexts(batch.RowIDs),
		ExpectedDeclined:    batch.Declined,
	}
	for _, codes := range batch.PolicyCodes {
		request.PolicyCodes = append(request.PolicyCodes, &triadv1.PolicyCodes{Codes: validTexts(codes)})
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
		results[row] = Result{ID: batch.ID, DecisionID: reply.Results[row].DecisionId, Response: response, Err: err}
		if batch.RowIDs != nil {
			results[row].ID = batch.RowIDs[row]
		}
	}
	return results, nil
}

// onePerRow refuses a list of another length than the rows. The server would take an empty list for
// one that was not sent, and so would skip its check.
func onePerRow[T any](name string, list []T, rows []Features) error {
	if list != nil && len(list) != len(rows) {
		return refusal(ErrInvalidRequest, fmt.Sprintf("there are %d rows and %d %s", len(rows), len(list), name), nil)
	}
	return nil
}

// columnNames returns the names to send. If the rows differ in their names, it asks the server for
// the features that callers send, because a row may lack any other name.
func (c *Client) columnNames(ctx context.Context, batch Batch) ([]string, error) {
	names := slices.Sorted(maps.Keys(batch.Rows[0]))
	differs := func(row Features) bool { return len(row) != len(names) || omissionError(row, names) != nil }
	if !slices.ContainsFunc(batch.Rows, differs) {
		return names, nil
	}
	described, err := c.describe(ctx, batch.Model, batch.ModelDigest, batch.Digest)
	names = nil
	for _, feature := range described.GetModel().GetFeatures() {
		if feature.Expression == "" { // The server computes a derived feature.
			names = append(names, feature.Name)
		}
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
	return &triadv1.ExplainResponse{
		RequestId: reply.RequestId, DecisionId: reply.Results[row].DecisionId, Model: reply.Model, Explanation: explanation,
	}, nil
}
