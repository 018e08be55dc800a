package triad

import (
	"context"

	"triad.example/client/triadv1"
)

// WhatWouldChange finds the least changes that would get a declined applicant approved. It takes
// the request that [Client.Explain] takes, and ignores its MaxReasons.
//
// With no levers, all those of the bundle's catalog may move. Otherwise only the given levers do,
// and each may only narrow the catalog's, or the call fails with [ErrInvalidRequest].
// Having no plan is no error: the counteroffer's Status says why there is none.
func (c *Client) WhatWouldChange(ctx context.Context, request Request, levers ...*triadv1.Lever) (*triadv1.WhatWouldChangeResponse, error) {
	asked := request.message(c.digest)
	return c.stub.WhatWouldChange(ctx, &triadv1.WhatWouldChangeRequest{
		RequestId:           asked.RequestId,
		Model:               asked.Model,
		Features:            asked.Features,
		ExpectedRawScore:    asked.ExpectedRawScore,
		ExpectedModelDigest: asked.ExpectedModelDigest,
		Cutoff:              asked.Cutoff,
		ExpectedDigest:      asked.ExpectedDigest,
		PolicyCodes:         asked.PolicyCodes,
		ExpectedDeclined:    asked.ExpectedDeclined,
		Purpose:             asked.Purpose,
		Levers:              levers,
	})
}
