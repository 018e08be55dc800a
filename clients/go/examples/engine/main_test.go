package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func TestADeclineIsKeptUntilItHasReasons(t *testing.T) {
	succeed := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	up, err := triad.New(testserver.Shared.Address, triad.WithTimeout(time.Minute))
	succeed(err)
	defer up.Close()
	down, err := triad.New("unix://" + testserver.File("nobody.sock"))
	succeed(err)
	defer down.Close()
	described, err := up.GetModel(context.Background(), "loans", "")
	succeed(err)

	var out strings.Builder
	e := engine{sidecar: down, model: "loans", pending: t.TempDir(), out: &out}
	decide := func(id string, score float64, more string) {
		path := filepath.Join(t.TempDir(), "application.json")
		content := `{"id": %q, "raw_score": %v, "model_digest": %q, %s "features": {"debt": null, "année": 2e7, "職業": "office"}}`
		succeed(os.WriteFile(path, fmt.Appendf(nil, content, id, score, described.Model.Ref.ModelDigest, more), 0o600))
		succeed(e.decide(context.Background(), path))
	}
	decide("a", 0, "")
	pin := fmt.Sprintf(`"digest": %q,`, described.Model.Ref.Digest)
	decide("b", 0.25, pin)
	e.sidecar = up
	succeed(e.catchUp(context.Background()))
	decide("c", 0.5, "")
	decide("d", 0.25, `"cutoff": 0.25,`)
	e.model = "draft"
	decide("e", 0.25, pin)
	decide("f", 0.25, "")

	want := `"a": approved
"b": declined
"b": kept for later, as the sidecar is down or busy
"b": NO_DEBT: No record of the amounts that the applicant owes
"c": declined
"c": kept for later, as the sidecar holds another version, or disagrees about the score
"d": approved
"e": declined
"e": kept for later, as the sidecar holds another version, or disagrees about the score
"f": declined
"f": kept for later, as the wording is a placeholder, not fit to mail
`
	if kept, _ := os.ReadDir(e.pending); out.String() != want || len(kept) != 3 {
		t.Errorf("kept %d, and printed:\n%s", len(kept), &out)
	}
}
