package triad_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"slices"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
	"triad.example/client/triadv1"
)

func Example() {
	client, err := triad.New(testserver.Shared.Address)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	score := 0.25
	var debt sql.NullFloat64 // NULL in the database: missing, not 0.
	response, err := client.Explain(context.Background(), triad.Request{
		ID:       "a-1042",
		Model:    "loans",
		Features: triad.Features{"debt": debt, "année": 20_000_000, "職業": "office"},
		RawScore: &score,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, reason := range response.Explanation.Reasons {
		fmt.Println(reason.Code, reason.Text)
	}
	// Output: NO_DEBT No record of the amounts that the applicant owes
}

func ExampleClient_WhatWouldChange() {
	client := must(triad.New(testserver.Shared.Address))
	defer client.Close()

	request := triad.Request{Model: "loans", Features: triad.Features{"debt": 0.5, "année": 1000, "職業": "café"}}
	least := 0.02
	response := must(client.WhatWouldChange(context.Background(), request, &triadv1.Lever{Field: "debt", Least: &least}))
	fmt.Println(response.Counteroffer.Status)
	for _, change := range response.Counteroffer.Plans[0].Changes {
		if kind, isNumber := change.Kind.(*triadv1.Change_Number); isNumber {
			fmt.Println(change.Field, kind.Number, change.IfOthersHold.GetLow(), change.IfOthersHold.GetHigh())
		}
	}
	// Output:
	// CHANGE_STATUS_PROVED_LEAST
	// debt 0.1 0.02 0.1
}

func ExampleError() {
	client := must(triad.New(testserver.Shared.Address))
	defer client.Close()

	misspelt := triad.Features{"dept": 0.5, "année": 1000, "職業": "office"}
	_, err := client.Explain(context.Background(), triad.Request{Model: "loans", Features: misspelt})
	var failure *triad.Error
	if errors.Is(err, triad.ErrFeatureOmitted) && errors.As(err, &failure) {
		fmt.Println(failure.Code, failure.Metadata["feature"])
	}
	// Output: InvalidArgument debt
}

func ExampleClient_ExplainStream() {
	client := must(triad.New(testserver.Shared.Address))
	defer client.Close()

	requests := []triad.Request{
		{ID: "a", Model: "loans", Features: withDebt("plenty")},
		{ID: "b", Model: "loans", Features: withDebt(0.5)},
	}
	for result, err := range client.ExplainStream(context.Background(), slices.Values(requests)) {
		if err != nil {
			log.Fatal(err)
		} else if result.Err != nil {
			fmt.Println(result.ID, "refused")
		} else {
			fmt.Println(result.ID, result.Response.Explanation.RawScore)
		}
	}
	// Output:
	// a refused
	// b 1.25
}

func ExampleClient_ExplainBatch() {
	client := must(triad.New(testserver.Shared.Address))
	defer client.Close()

	results := must(client.ExplainBatch(context.Background(), triad.Batch{
		Model: "loans",
		Rows:  []triad.Features{withDebt(triad.Missing), withDebt(0)},
	}))
	for _, result := range results {
		fmt.Println(result.Response.GetExplanation().GetDeclined(), result.Err)
	}
	// Output:
	// true <nil>
	// false <nil>
}

func ExampleClient_GetModel_disclosure() {
	client := must(triad.New(testserver.Shared.Address))
	defer client.Close()

	model := must(client.GetModel(context.Background(), "loans", "")).Model
	scores := model.PossibleScores.RawScore
	fmt.Println(scores.Low, scores.High, model.Provenance.TrainingRows)
	// Output: -3.25 2.25 160
}

func ExampleClient_GetModel() {
	client := must(triad.New(testserver.Shared.Address))
	defer client.Close()

	for _, feature := range must(client.GetModel(context.Background(), "loans", "")).Model.Features {
		fmt.Println(feature.Name, feature.Levels)
	}
	// Output:
	// debt []
	// année []
	// 職業 [café office]
}
