package triad_test

import (
	"context"
	"encoding/json"
	"math"
	"math/rand"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
	"triad.example/client/triadv1"
)

func decode[T any](text []byte) (value T) {
	must(0, json.Unmarshal(text, &value))
	return value
}

func storeAndRead(request triad.Request) triad.Request {
	return decode[triad.Request](must(json.Marshal(request)))
}

func TestAStoredRequestIsProtoJSON(t *testing.T) {
	request := triad.Request{
		ID: "a", Model: "loans", RawScore: pointer(0.0), ModelDigest: "d", MaxReasons: 2, Digest: "v", Cutoff: pointer(0.0),
		PolicyCodes: []string{"MINOR"}, Declined: pointer(false), Purpose: triadv1.Purpose_PURPOSE_SHADOW,
		Features: triad.Features{"nan": math.NaN(), "infinite": math.Inf(1), "date": time.Now(), "code": int64(1<<53 + 1), "flag": true},
	}
	want := `{"requestId": "a", "model": "loans", "expectedRawScore": 0, "expectedModelDigest": "d", "maxReasons": 2,
		"expectedDigest": "v", "cutoff": 0, "policyCodes": ["MINOR"], "expectedDeclined": false, "purpose": "PURPOSE_SHADOW",
		"features": {"nan": null, "infinite": [], "date": [], "code": "9007199254740993", "flag": true}}`
	if got := must(json.Marshal(request)); !reflect.DeepEqual(decode[any](got), decode[any]([]byte(want))) {
		t.Errorf("got %s", got)
	}
	read := decode[triad.Request]([]byte(`{"request_id": "a", "expected_raw_score": "0.5", "features": {"debt": null}}`))
	if !reflect.DeepEqual(read, triad.Request{ID: "a", RawScore: pointer(0.5), Features: triad.Features{"debt": nil}}) {
		t.Errorf("got %+v", read)
	}
}

func TestStoredRequestsAndAnswersKeepTheirOutcomes(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	for _, a := range cases.Applicants {
		response, err := client.Explain(context.Background(), storeAndRead(a.request(t, client)))
		a.check(t, triad.Result{Response: response, Err: err})
		if err == nil {
			var read triadv1.ExplainResponse
			must(0, protojson.Unmarshal(must(protojson.Marshal(response)), &read))
			if !proto.Equal(&read, response) {
				t.Errorf("%s: read back %v", a.Name, &read)
			}
		}
	}
	request := named("declined").request(t, client)
	request.RawScore = pointer(math.NaN())
	_, err := client.Explain(context.Background(), storeAndRead(request))
	wantError(t, err, triad.ErrInvalidRequest)
	request.RawScore, request.Features["職業"] = nil, math.Inf(1)
	_, err = client.Explain(context.Background(), storeAndRead(request))
	wantError(t, err, triad.ErrFeatureInvalid)
}

func TestStoredDoublesKeepEveryBit(t *testing.T) {
	random := rand.New(rand.NewSource(0))
	for range 2000 {
		number := math.Float64frombits(random.Uint64())
		if math.IsNaN(number) {
			continue
		}
		read := storeAndRead(triad.Request{Features: triad.Features{"x": number}, RawScore: &number})
		if read.Features["x"] != number || *read.RawScore != number {
			t.Fatalf("%v came back as %v and %v", number, read.Features["x"], *read.RawScore)
		}
	}
}

func TestABadStoredRequestIsRefusedWithoutItsValues(t *testing.T) {
	for _, text := range []string{
		`{"rawScore": 1}`, `{"expectedRawScore": "secret"}`, `{"expectedRawScore": ""}`,
		`{"expectedModelDigest": ""}`, `{"expectedDigest": ""}`, `{"cutoff": ""}`,
		`{"policyCodes": "secret"}`, `{"expectedDeclined": "secret"}`, `{"purpose": "secret"}`,
		`{"features": ["secret"]}`, `"secret"`, `null`,
	} {
		if err := json.Unmarshal([]byte(text), new(triad.Request)); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
