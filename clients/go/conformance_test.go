package triad_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
	"triad.example/client/triadv1"
)

type reason struct {
	Code, Text, Group, Subtype, Direction string
	TrainingRows                          *uint32 `json:"training_rows"`
	HelpsAlone                            *bool   `json:"helps_alone"`
	Gap                                   float64
}

type explanation struct {
	RawScore               float64 `json:"raw_score"`
	Totals                 struct{ Information, Density, Missingness float64 }
	Reasons                []reason
	Missing, OOV, Cautions []string
	Notice                 string
	Declined               *bool
	Placeholder            bool
	UnseenMissing          bool `json:"unseen_missing"`
}

type failure struct {
	Code     codes.Code
	Reason   string
	Metadata map[string]string
}

type applicant struct {
	Name    string
	Request struct {
		Model       string
		Features    triad.Features
		RawScore    *float64 `json:"expected_raw_score"`
		ModelDigest string   `json:"expected_model_digest"`
		MaxReasons  int32    `json:"max_reasons"`
		Digest      string   `json:"expected_digest"`
		Cutoff      *float64
		PolicyCodes []string `json:"policy_codes"`
		Declined    *bool    `json:"expected_declined"`
		Purpose     string
	}
	Expect explanation
	Error  *failure
}

var cases = func() (cases struct {
	Applicants []applicant
	Batches    []struct {
		Name   string
		Rows   []string
		Repeat int
		Error  *failure
	}
	Searches []struct {
		Name, Applicant string
		Cutoff          *float64
		Levers          []json.RawMessage
		Expect          json.RawMessage
		Error           *failure
	}
	Scenarios map[string]struct {
		Flags     []string
		Applicant string
		Error     *failure
	}
}) {
	content := must(os.ReadFile(filepath.Join(testserver.Root(), "tests/conformance/cases.json")))
	must(0, json.Unmarshal(content, &cases))
	return cases
}()

var sentinels = map[string]error{
	"ERROR_REASON_INVALID_REQUEST":       triad.ErrInvalidRequest,
	"ERROR_REASON_FEATURE_OMITTED":       triad.ErrFeatureOmitted,
	"ERROR_REASON_FEATURE_INVALID":       triad.ErrFeatureInvalid,
	"ERROR_REASON_MODEL_REQUIRED":        triad.ErrModelRequired,
	"ERROR_REASON_MODEL_NOT_FOUND":       triad.ErrModelNotFound,
	"ERROR_REASON_DIGEST_MISMATCH":       triad.ErrDigestMismatch,
	"ERROR_REASON_SCORE_MISMATCH":        triad.ErrScoreMismatch,
	"ERROR_REASON_DECISION_MISMATCH":     triad.ErrDecisionMismatch,
	"ERROR_REASON_LIMIT_EXCEEDED":        triad.ErrLimitExceeded,
	"ERROR_REASON_OVERLOADED":            triad.ErrOverloaded,
	"ERROR_REASON_RECONCILIATION_FAILED": triad.ErrReconciliationFailed,
	"ERROR_REASON_SHUTTING_DOWN":         triad.ErrShuttingDown,
	"ERROR_REASON_INTERNAL":              triad.ErrInternal,
	"ERROR_REASON_RECORD_FAILED":         triad.ErrRecordFailed,
}

func TestMain(m *testing.M) { testserver.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pointer[T any](value T) *T { return &value }

// connect returns a client whose timeout is long enough for a busy machine.
func connect(t *testing.T, address string, options ...triad.Option) *triad.Client {
	client := must(triad.New(address, append([]triad.Option{triad.WithTimeout(time.Minute)}, options...)...))
	t.Cleanup(func() { client.Close() })
	return client
}

func named(name string) applicant {
	return cases.Applicants[slices.IndexFunc(cases.Applicants, func(a applicant) bool { return a.Name == name })]
}

func (a applicant) request(t *testing.T, client *triad.Client) triad.Request {
	given := a.Request
	features := maps.Clone(given.Features)
	for name, value := range features {
		if special, ok := value.(map[string]any); ok {
			features[name] = must(strconv.ParseFloat(special["double"].(string), 64))
		}
	}
	if given.ModelDigest == "$MODEL_DIGEST" {
		given.ModelDigest = must(client.GetModel(context.Background(), "loans", "")).Model.Ref.ModelDigest
	}
	if given.Digest == "$DIGEST" {
		given.Digest = must(client.GetModel(context.Background(), "loans", "")).Model.Ref.Digest
	}
	return triad.Request{
		ID: a.Name, Model: given.Model, Features: features,
		RawScore: given.RawScore, ModelDigest: given.ModelDigest, MaxReasons: given.MaxReasons,
		Digest: given.Digest, Cutoff: given.Cutoff, PolicyCodes: given.PolicyCodes, Declined: given.Declined,
		Purpose: triadv1.Purpose(triadv1.Purpose_value[given.Purpose]),
	}
}

func (a applicant) explain(t *testing.T, client *triad.Client) {
	t.Helper()
	response, err := client.Explain(context.Background(), a.request(t, client))
	a.check(t, triad.Result{Response: response, Err: err})
}

func (a applicant) check(t *testing.T, result triad.Result) {
	t.Helper()
	if (result.Err != nil) != (a.Error != nil) || (result.Response != nil) == (a.Error != nil) {
		t.Errorf("%s: got %+v", a.Name, result)
		return
	}
	if a.Error != nil {
		a.Error.check(t, result.Err)
		return
	}
	received := result.Response.Explanation
	got := explanation{RawScore: received.RawScore, Reasons: []reason{}, Missing: []string{}, OOV: []string{}}
	got.Declined, got.UnseenMissing = received.Declined, received.UnseenMissing
	got.Notice, got.Cautions = received.Notice.String(), []string{}
	for _, caution := range received.Cautions {
		got.Cautions = append(got.Cautions, caution.String())
	}
	if len(result.Response.DecisionId) != 32 {
		t.Errorf("%s: got the decision id %q", a.Name, result.Response.DecisionId)
	}
	got.Placeholder = result.Response.Model.Placeholder
	got.Totals.Information = received.Totals.Information
	got.Totals.Density = received.Totals.Density
	got.Totals.Missingness = received.Totals.Missingness
	for _, r := range received.Reasons {
		got.Reasons = append(got.Reasons, reason{r.Code, r.Text, r.Group.String(), r.Subtype.String(), r.Direction.String(), r.TrainingRows, r.HelpsAlone, r.Gap})
	}
	for _, feature := range received.Features {
		if feature.Missing {
			got.Missing = append(got.Missing, feature.Name)
		}
		if feature.Oov {
			got.OOV = append(got.OOV, feature.Name)
		}
	}
	if !reflect.DeepEqual(got, a.Expect) {
		t.Errorf("%s: got %+v, want %+v", a.Name, got, a.Expect)
	}
}

func (want *failure) check(t *testing.T, err error) {
	t.Helper()
	var got *triad.Error
	if !errors.As(err, &got) || got.Code != want.Code || status.Code(err) != want.Code || got.Reason.String() != want.Reason {
		t.Fatalf("got %#v, want %+v", err, want)
	}
	for key, value := range want.Metadata {
		if got.Metadata[key] != value {
			t.Errorf("got metadata %v, want %v", got.Metadata, want.Metadata)
		}
	}
	if errors.Is(err, triad.ErrUnavailable) != (want.Code == codes.Unavailable) {
		t.Errorf("errors.Is(%s, ErrUnavailable) is wrong", want.Reason)
	}
	for name, sentinel := range sentinels {
		if errors.Is(err, sentinel) != (name == want.Reason) {
			t.Errorf("errors.Is(%s, %s) is wrong", want.Reason, name)
		}
	}
}

func TestEveryReasonHasASentinel(t *testing.T) {
	for name, number := range triadv1.ErrorReason_value {
		if number != 0 && sentinels[name] == nil {
			t.Error(name)
		}
	}
}

func TestConformanceExplain(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	for _, a := range cases.Applicants {
		t.Run(a.Name, func(t *testing.T) { a.explain(t, client) })
	}
}

func TestConformanceStream(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	var requests []triad.Request
	for _, a := range cases.Applicants {
		requests = append(requests, a.request(t, client))
	}
	answered := 0
	for result, err := range client.ExplainStream(context.Background(), slices.Values(requests)) {
		if err != nil || result.ID != requests[answered].ID || result.DecisionID != result.Response.GetDecisionId() {
			t.Fatalf("reply %d: %+v, %v", answered, result, err)
		}
		named(result.ID).check(t, result)
		answered++
	}
	if answered != len(requests) {
		t.Errorf("%d of %d were answered", answered, len(requests))
	}
}

func TestConformanceBatch(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	for _, c := range cases.Batches {
		t.Run(c.Name, func(t *testing.T) {
			names := slices.Repeat(c.Rows, c.Repeat)
			first := named(names[0]).request(t, client)
			batch := triad.Batch{
				Model: first.Model, MaxReasons: first.MaxReasons, Digest: first.Digest, Cutoff: first.Cutoff,
				Purpose: first.Purpose, RowIDs: names, IncludeFeatures: true,
			}
			for _, name := range names {
				request := named(name).request(t, client)
				batch.Rows = append(batch.Rows, request.Features)
				batch.PolicyCodes = append(batch.PolicyCodes, request.PolicyCodes)
				if request.Declined != nil {
					batch.Declined = append(batch.Declined, *request.Declined)
				}
				if request.RawScore != nil {
					batch.RawScores = append(batch.RawScores, *request.RawScore)
				}
			}
			results, err := client.ExplainBatch(context.Background(), batch)
			if c.Error != nil {
				c.Error.check(t, err)
				return
			}
			checkRows(t, must(results, err), names...)
			decisionIDs := map[string]bool{}
			for row, result := range results {
				if result.ID != names[row] || len(result.DecisionID) != 32 || decisionIDs[result.DecisionID] {
					t.Fatalf("row %d has the id %q and the decision id %q", row, result.ID, result.DecisionID)
				}
				decisionIDs[result.DecisionID] = true
			}
		})
	}
}

func TestConformanceSearch(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	for _, c := range cases.Searches {
		t.Run(c.Name, func(t *testing.T) {
			request := named(c.Applicant).request(t, client)
			request.Cutoff = cmp.Or(c.Cutoff, request.Cutoff)
			var levers []*triadv1.Lever
			for _, stored := range c.Levers {
				var lever triadv1.Lever
				must(0, protojson.Unmarshal(stored, &lever))
				levers = append(levers, &lever)
			}
			response, err := client.WhatWouldChange(context.Background(), request, levers...)
			if c.Error != nil {
				c.Error.check(t, err)
				return
			}
			var want triadv1.Counteroffer
			must(0, protojson.Unmarshal(c.Expect, &want))
			got := must(response, err).Counteroffer
			got.Probability = nil
			for _, plan := range got.Plans {
				plan.Probability, plan.Shift = nil, 0
			}
			if !proto.Equal(got, &want) || response.RequestId != c.Applicant || len(response.DecisionId) != 32 {
				t.Errorf("got %v, want %v", response, &want)
			}
		})
	}
}

func TestConformanceSearchFailsAsExplainDoes(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	for _, a := range cases.Applicants {
		if a.Error != nil && a.Request.MaxReasons == 0 {
			_, err := client.WhatWouldChange(context.Background(), a.request(t, client))
			t.Run(a.Name, func(t *testing.T) { a.Error.check(t, err) })
		}
	}
}

func checkRows(t *testing.T, results []triad.Result, names ...string) {
	t.Helper()
	if len(results) != len(names) {
		t.Fatalf("got %d results for %d rows", len(results), len(names))
	}
	for row, name := range names {
		named(name).check(t, results[row])
	}
}

// answeredStream starts a scenario's server, and returns a stream that was answered and is still open.
func answeredStream(t *testing.T, scenario string) (*testserver.Server, *triad.Client, func() (triad.Result, error, bool)) {
	server := testserver.Start(t, cases.Scenarios[scenario].Flags...)
	client, a := connect(t, server.Address), named(cases.Scenarios[scenario].Applicant)
	testEnded := make(chan struct{})
	t.Cleanup(func() { close(testEnded) })
	next, stop := iter.Pull2(client.ExplainStream(context.Background(), func(yield func(triad.Request) bool) {
		yield(a.request(t, client))
		<-testEnded
	}))
	t.Cleanup(stop)
	result, err, _ := next()
	a.check(t, must(result, err))
	return server, client, next
}

func TestConformanceOverloaded(t *testing.T) {
	_, client, _ := answeredStream(t, "overloaded")
	var err error
	for _, err = range client.ExplainStream(context.Background(), slices.Values([]triad.Request{{}})) {
	}
	cases.Scenarios["overloaded"].Error.check(t, err)
}

func TestConformanceShuttingDown(t *testing.T) {
	server, _, next := answeredStream(t, "shutting_down")
	server.Signal(syscall.SIGTERM)
	_, err, _ := next()
	cases.Scenarios["shutting_down"].Error.check(t, err)
	wantError(t, err, triad.ErrUnavailable)
}

func TestConformanceRestart(t *testing.T) {
	scenario := cases.Scenarios["restart"]
	server := testserver.Start(t, scenario.Flags...)
	client, a := connect(t, server.Address), named(scenario.Applicant)
	a.explain(t, client)
	server.Stop()
	_, err := client.Explain(context.Background(), a.request(t, client))
	wantError(t, err, triad.ErrUnavailable)
	testserver.Start(t, append(scenario.Flags, "--listen", server.Address)...)
	awaitConnection(t, client)
	a.explain(t, client)
}
