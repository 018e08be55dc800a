package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
	"triad.example/client/triadv1"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// TestTheEngineStories replays tests/conformance/engines.json, whose README gives the format.
func TestTheEngineStories(t *testing.T) {
	var stories map[string][]struct {
		Sidecar          string
		Application      json.RawMessage
		Cutoff           float64
		Edit             []string
		Refused          bool
		Prints, Purposes []string
		Pending          int
	}
	must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(testserver.Root(), "tests/conformance/engines.json"))), &stories))
	up := must(triad.New(testserver.Shared.Address, triad.WithTimeout(time.Minute)))
	defer up.Close()
	down := must(triad.New("unix://"+testserver.File("nobody.sock"), triad.WithTimeout(100*time.Millisecond)))
	defer down.Close()

	for name, steps := range stories {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			files := func(subfolder string) []string {
				return must(filepath.Glob(filepath.Join(folder, subfolder, "*")))
			}
			var history strings.Builder
			for at, step := range steps {
				var out strings.Builder
				var purposes []string
				e := engine{folder: folder, out: &out}
				e.explain = func(ctx context.Context, request triad.Request) (*triadv1.ExplainResponse, error) {
					purposes = append(purposes, request.Purpose.String())
					if step.Sidecar == "down" {
						return down.Explain(ctx, request)
					}
					response, err := up.Explain(ctx, request)
					if step.Sidecar == "older" {
						response.Explanation.Notice = 0
					}
					return response, err
				}
				if step.Edit != nil {
					path := files("pending")[0]
					edited := bytes.ReplaceAll(must(os.ReadFile(path)), []byte(step.Edit[0]), []byte(step.Edit[1]))
					must(0, os.WriteFile(path, edited, 0o600))
				}
				var err error
				if step.Application == nil {
					err = e.catchUp(context.Background())
				} else {
					path := filepath.Join(folder, "application.json")
					must(0, os.WriteFile(path, step.Application, 0o600))
					err = e.decide(context.Background(), step.Cutoff, path)
				}
				history.WriteString(out.String())
				printed := regexp.MustCompile(` [0-9a-f]{32}| \(.*\)`).ReplaceAllString(out.String(), "")
				if (err != nil) != step.Refused || printed != strings.Join(append(step.Prints, ""), "\n") ||
					!slices.Equal(purposes, step.Purposes) || len(files("pending")) != step.Pending {
					t.Fatalf("step %d gave %v, sent %v, kept %d and printed:\n%s", at, err, purposes, len(files("pending")), &out)
				}
			}
			if len(files("letters")) != strings.Count(history.String(), ": letter ") {
				t.Errorf("stored %v after:\n%s", files("letters"), &history)
			}
			for _, path := range files("letters") {
				var letter triadv1.ExplainResponse
				must(0, protojson.Unmarshal(must(os.ReadFile(path)), &letter))
				if !strings.Contains(history.String(), ": letter "+letter.DecisionId+"\n") {
					t.Errorf("stored the decision id %q after:\n%s", letter.DecisionId, &history)
				}
			}
		})
	}
}
