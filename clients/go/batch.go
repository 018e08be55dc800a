package triad

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"triad.example/client/triadv1"
)

// Batch is many applicants to explain in one call. The fields not described are as in [Request].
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
// A batch past the server's limits, 10,000 rows by default, fails with [ErrLimitExceeded].
func (c *Client) ExplainBatch(ctx context.Context, batch Batch) ([]Result, error) {
	if batch.RawScores != nil && len(batch.RawScores) != len(batch.Rows) {
		return nil, refusal(ErrInvalidRequest, fmt.Sprintf("there are %d rows and %d RawScores", len(batch.Rows), len(batch.RawScores)), nil)
	}
	if len(batch.Rows) == 0 {
		return nil, nil
	}
	columns, refused := pack(batch.Rows, slices.Sorted(maps.Keys(batch.Rows[0])))
	if len(refused) > 0 || slices.ContainsFunc(batch.Rows, func(row Features) bool { return len(row) != len(columns) }) {
		// Some row has other names than the first, or a value that cannot be sent. That is a fault
		// only in a feature of the model, so ask which those are and send nothing else.
		described, err := c.describe(ctx, batch.Model, batch.ModelDigest, batch.Digest)
		if err != nil {
			return nil, err
		}
		var names []string
		for _, feature := range described.GetModel().GetFeatures() {
			names = append(names, feature.Name)
		}
		columns, refused = pack(batch.Rows, names)
	}
	request := &triadv1.BatchExplainRequest{
		RequestId:           validText(batch.ID),
		Model:               validText(batch.Model),
		Columns:             columns,
		ExpectedModelDigest: optional(batch.ModelDigest),
		MaxReasons:          batch.MaxReasons,
		IncludeFeatures:     batch.IncludeFeatures,
		Cutoff:              batch.Cutoff,
		ExpectedDigest:      optional(cmp.Or(batch.Digest, c.digest)),
	}
	results := make([]Result, len(batch.Rows))
	var sent []*Result
	for row := range results {
		results[row] = Result{ID: batch.ID, Err: refused[row]}
		if refused[row] == nil {
			sent = append(sent, &results[row])
			if batch.RawScores != nil {
				request.ExpectedRawScores = append(request.ExpectedRawScores, batch.RawScores[row])
			}
		}
	}
	if len(sent) == 0 {
		return results, nil
	}
	reply, err := c.stub.BatchExplain(ctx, request)
	if err != nil {
		return nil, err
	}
	for at, result := range sent {
		result.Response, result.Err = unpack(reply, at)
	}
	return results, nil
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
