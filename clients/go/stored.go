package triad

import (
	"errors"
	"math"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"triad.example/client/triadv1"
)

var errNotARequest = errors.New("triad: not a stored request: it must be one JSON object with the " +
	"fields of ExplainRequest and no others, and no digest may be empty")

// MarshalJSON writes the request as an ExplainRequest in proto JSON, which grpcurl and the other
// clients read. The stored request gets the same answer as the original.
func (r Request) MarshalJSON() ([]byte, error) {
	message := r.message("")
	for name, value := range message.Features.Fields {
		// JSON has no infinity, and the text "Infinity" would be scored as an unseen level.
		if math.IsInf(value.GetNumberValue(), 0) {
			message.Features.Fields[name] = unusableValue()
		}
	}
	return protojson.Marshal(message)
}

// UnmarshalJSON reads an ExplainRequest in proto JSON. It refuses a field that it does not know,
// because ignoring a misspelt expectedRawScore would skip the check of the score.
func (r *Request) UnmarshalJSON(data []byte) error {
	var stored triadv1.ExplainRequest
	if protojson.Unmarshal(data, &stored) != nil {
		return errNotARequest // protojson's own message can quote an applicant's value.
	}
	read := Request{
		ID:          stored.RequestId,
		Model:       stored.Model,
		Features:    stored.Features.AsMap(),
		RawScore:    stored.ExpectedRawScore,
		ModelDigest: stored.GetExpectedModelDigest(),
		MaxReasons:  stored.MaxReasons,
		Digest:      stored.GetExpectedDigest(),
		Cutoff:      stored.Cutoff,
		PolicyCodes: stored.PolicyCodes,
		Declined:    stored.ExpectedDeclined,
		Purpose:     stored.Purpose,
	}
	// Refuse what a Request cannot hold. An empty digest, for example, would be read as no digest.
	resent := read.message("")
	resent.Features = stored.Features
	if !proto.Equal(resent, &stored) {
		return errNotARequest
	}
	*r = read
	return nil
}
