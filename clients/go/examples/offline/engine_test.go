// Package offline shows how to test an engine with no server. README.md quotes this file.
package offline

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	triad "triad.example/client"
	"triad.example/client/triadv1"
)

// The engine takes this interface. In production, pass it the *triad.Client.
type explainer interface {
	Explain(context.Context, triad.Request) (*triadv1.ExplainResponse, error)
}

var _ explainer = (*triad.Client)(nil)

func letter(ctx context.Context, sidecar explainer, request triad.Request) string {
	response, err := sidecar.Explain(ctx, request)
	if errors.Is(err, triad.ErrUnavailable) || errors.Is(err, triad.ErrOverloaded) || errors.Is(err, context.DeadlineExceeded) {
		return "ask later"
	}
	if response.GetExplanation().GetNotice() != triadv1.Notice_NOTICE_READY {
		return "review"
	}
	return response.Explanation.Reasons[0].Code
}

type fake struct {
	response *triadv1.ExplainResponse
	err      error
}

func (f fake) Explain(context.Context, triad.Request) (*triadv1.ExplainResponse, error) {
	return f.response, f.err
}

func TestLetter(t *testing.T) {
	answering := func(stored string) fake {
		var response triadv1.ExplainResponse
		if err := protojson.Unmarshal([]byte(stored), &response); err != nil {
			t.Fatal(err)
		}
		return fake{response: &response}
	}
	ready := answering(`{"explanation": {"notice": "NOTICE_READY", "reasons": [{"code": "NO_DEBT"}]}}`)
	held := answering(`{"explanation": {"notice": "NOTICE_HOLD", "reasons": [{"code": "NO_DEBT"}]}}`)
	noNotice := answering(`{"explanation": {"reasons": [{"code": "NO_DEBT"}]}}`)
	mismatch := &triad.Error{Code: codes.FailedPrecondition, Reason: triadv1.ErrorReason_ERROR_REASON_SCORE_MISMATCH}
	for sidecar, want := range map[fake]string{
		ready:           "NO_DEBT",
		held:            "review",
		noNotice:        "review",
		{err: mismatch}: "review",
		{err: &triad.Error{Code: codes.Unavailable}}:      "ask later",
		{err: &triad.Error{Code: codes.DeadlineExceeded}}: "ask later",
	} {
		if got := letter(context.Background(), sidecar, triad.Request{}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheReadmeQuotesThisFile(t *testing.T) {
	readme, _ := os.ReadFile("../../README.md")
	source, _ := os.ReadFile("engine_test.go")
	_, section, _ := strings.Cut(string(readme), "## Test your engine")
	_, block, _ := strings.Cut(section, "```go\n")
	recipe, _, found := strings.Cut(block, "```")
	if !found || !strings.Contains(string(source), recipe) {
		t.Error("the recipe in README.md is not the one that is tested here")
	}
}
