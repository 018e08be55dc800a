package triad

import (
	"context"
	"io"
	"iter"

	"triad.example/client/triadv1"
)

// streamWindow is how many requests may be taken from the caller and not yet answered.
const streamWindow = 256

// ExplainStream yields a result for each request, in order. A bad applicant gets a Result.Err, and
// the stream goes on. If the stream itself fails, its error is yielded last; the requests after
// the last result were not answered, and may be sent again.
//
// Requests are taken on another goroutine, at most 256 ahead of the results, so a slow reader
// slows the source. Leaving the loop ends the stream, and stops the source at its next request.
// A stream may be long, so it has no deadline but the context's.
func (c *Client) ExplainStream(ctx context.Context, requests iter.Seq[Request]) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.stub.ExplainStream(ctx)
		if err != nil {
			yield(Result{}, callError(ctx, c.connection, err))
			return
		}
		// One less than the window, because the sender holds one more request while it waits for room.
		unanswered := make(chan struct{}, streamWindow-1)
		go func() {
			for request := range requests {
				select {
				case unanswered <- struct{}{}:
				case <-ctx.Done():
					return
				}
				if stream.Send(&triadv1.ExplainStreamRequest{Request: request.message(c.digest)}) != nil {
					return // The stream has failed, and Recv below returns the cause.
				}
			}
			stream.CloseSend()
		}()
		for {
			reply, err := stream.Recv()
			if err != nil {
				if err != io.EOF {
					yield(Result{}, callError(ctx, c.connection, err))
				}
				return
			}
			response := reply.GetResponse()
			if !yield(Result{reply.RequestId, response.GetDecisionId(), response, applicantError(reply.GetError())}, nil) {
				return
			}
			<-unanswered
		}
	}
}
