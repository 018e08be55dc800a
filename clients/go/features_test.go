package triad_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
	"triad.example/client/triadv1"
)

type ratio float32

func withDebt(debt any) triad.Features {
	return triad.Features{"debt": debt, "année": 1000, "職業": "café"}
}

func TestNativeValuesAloneAndInABatch(t *testing.T) {
	var cycle any
	cycle = &cycle
	var stored triad.Features
	must(0, json.Unmarshal(must(json.Marshal(withDebt(triad.Missing))), &stored))
	client := connect(t, testserver.Shared.Address)
	batch := triad.Batch{Model: "loans", IncludeFeatures: true}
	var alone []triad.Result
	// Each value must have the outcome of the conformance case that it is listed under.
	for name, values := range map[string][]any{
		"null is missing": {
			triad.Missing, &triad.Missing, stored["debt"], nil, (*float64)(nil), pointer((*int)(nil)), (*string)(nil),
			math.NaN(), ratio(math.NaN()), sql.NullFloat64{}, sql.NullFloat64{Float64: 1}, sql.NullInt64{},
			sql.NullString{}, sql.NullBool{}, sql.Null[float64]{}, &sql.NullInt32{}, (*sql.NullFloat64)(nil),
		},
		"zero is not missing": {
			0, uint8(0), 0.0, false, pointer(0.0), json.Number("0"), sql.NullFloat64{Valid: true}, sql.Null[int]{Valid: true},
		},
		"declined": {
			ratio(0.5), pointer(pointer(0.5)), sql.NullString{String: "0.5", Valid: true},
		},
		"boolean":                       {1, true},
		"next double after a threshold": {float32(0.1)},
		"infinity": {
			math.Inf(-1), time.January, time.Time{}, []byte("1"), []float64(nil), struct{}{}, cycle, 1i, "\xff", "",
		},
	} {
		for _, value := range values {
			response, err := client.Explain(context.Background(), triad.Request{Model: "loans", Features: withDebt(value)})
			alone = append(alone, triad.Result{ID: name, Response: response, Err: err})
			named(name).check(t, alone[len(alone)-1])
			batch.Rows = append(batch.Rows, withDebt(value))
		}
	}
	results := must(client.ExplainBatch(context.Background(), batch))
	for row, want := range alone {
		named(want.ID).check(t, results[row])
		if want.Response != nil {
			want.Response.DecisionId = results[row].DecisionID // Each answer has an id of its own.
		}
		if !proto.Equal(results[row].Response, want.Response) {
			t.Errorf("row %d: got %v, and alone %v", row, results[row].Response, want.Response)
		}
	}
}

func TestARowThatOmitsAFeatureFailsAlone(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	for _, odd := range []string{"omitted is not missing", "name without its accent", "other names are ignored"} {
		for at := range 3 {
			names := slices.Insert([]string{"declined", "null is missing"}, at, odd)
			batch := triad.Batch{Model: "loans", IncludeFeatures: true}
			for _, name := range names {
				batch.Rows = append(batch.Rows, named(name).request(t, client).Features)
				batch.RawScores = append(batch.RawScores, named(name).Expect.RawScore)
			}
			checkRows(t, must(client.ExplainBatch(context.Background(), batch)), names...)
		}
	}
}

func TestRowsKeepTheirNumbersInTheRecord(t *testing.T) {
	record := t.TempDir()
	server := testserver.Start(t, "--record", record)
	rows := []triad.Features{withDebt(time.Now()), withDebt("0.5"), withDebt(math.Inf(1)), {"職業": "café"}, withDebt(0.5)}
	const firstYear = 7654320 // Each row has a year of its own, by which replay's output is recognised.
	for at, row := range rows {
		row["année"] = firstYear + at
	}
	batch := triad.Batch{
		Model: "loans", Rows: rows, IncludeFeatures: true,
		RowIDs: []string{"row-a", "row-b", "row-c", "row-d", "row-e"}, Purpose: triadv1.Purpose_PURPOSE_SHADOW,
	}
	results := must(connect(t, server.Address).ExplainBatch(context.Background(), batch))
	checkRows(t, results, "infinity", "declined", "infinity", "omitted is not missing", "declined")
	server.Stop()
	for at, result := range results {
		printed := testserver.Replay(t, record, at)
		for _, want := range []string{result.DecisionID, batch.RowIDs[at], "shadow"} {
			if want == "" || !strings.Contains(printed, want) {
				t.Errorf("row %d is replayed without %q:\n%s", at, want, printed)
			}
		}
		if !strings.Contains(printed, strconv.Itoa(firstYear+at)) || strings.Contains(printed, "declined") != (result.Err == nil) {
			t.Errorf("row %d, which gave %v, is replayed as:\n%s", at, result.Err, printed)
		}
	}
}

func TestUnsendableExtrasAreIgnored(t *testing.T) {
	client, features := connect(t, testserver.Shared.Address), withDebt(0.5)
	features["applied"], features["\xff"] = time.Now(), 1
	features["address"], features["month"] = map[string]any{"lines": []string{"1 High St"}}, time.May
	features["callback"], features["limit"], features["raw"] = func() {}, math.Inf(1), json.RawMessage("{}")
	response, err := client.Explain(context.Background(), triad.Request{ID: "\xff", Model: "loans", Features: features})
	batch := triad.Batch{Model: "loans", Rows: []triad.Features{features, withDebt(0.5)}, IncludeFeatures: true}
	results := append(must(client.ExplainBatch(context.Background(), batch)), triad.Result{Response: response, Err: err})
	checkRows(t, results, "declined", "declined", "declined")
}

func TestBatchShapes(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	checkRows(t, must(client.ExplainBatch(context.Background(), triad.Batch{})))
	batch := triad.Batch{Model: "loans", Rows: []triad.Features{withDebt(math.Inf(1))}}
	checkRows(t, must(client.ExplainBatch(context.Background(), batch)), "infinity")
	for _, empty := range []triad.Batch{{RawScores: []float64{}}, {RowIDs: []string{}}, {PolicyCodes: [][]string{}}, {Declined: []bool{}}} {
		empty.Model, empty.Rows = batch.Model, batch.Rows
		_, err := client.ExplainBatch(context.Background(), empty)
		wantError(t, err, triad.ErrInvalidRequest)
	}
}
