package triad_test

import (
	"context"
	"errors"
	"fmt"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
)

// decide is the example in docs/scoring.md.
func decide(ctx context.Context, client *triad.Client, features triad.Features) (string, error) {
	response, err := client.Explain(ctx, triad.Request{Model: "loans", Features: features})
	if err != nil {
		return "", err // No score, so no decision: keep the application, and try again.
	}
	why := response.Explanation
	if why.Declined == nil {
		return "", errors.New("the bundle has no cutoff")
	}
	if *why.Declined {
		return fmt.Sprint("declined at ", why.RawScore), nil
	}
	return fmt.Sprint("approved at ", why.RawScore), nil
}

func Example_scoringByTheSidecar() {
	client := must(triad.New(testserver.Shared.Address))
	defer client.Close()

	for _, debt := range []float64{0.5, 0.05} {
		features := triad.Features{"debt": debt, "année": 1000, "職業": "café"}
		fmt.Println(must(decide(context.Background(), client, features)))
	}
	// Output:
	// declined at 1.25
	// approved at -1.25
}
