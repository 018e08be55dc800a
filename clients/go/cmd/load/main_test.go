package main

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"triad.example/client/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func TestRunCountsErrors(t *testing.T) {
	file := filepath.Join(t.TempDir(), "applicants.jsonl")
	if err := os.WriteFile(file, []byte(`{"debt": null, "année": 1, "職業": "café"}`+"\n{}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := run(testserver.Shared.Address, file, "loans", 4, 41)
	if err != nil || got.Errors != 20 || got.CallsPerSecond <= 0 || got.P50 <= 0 || got.P99 < got.P50 {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := run(testserver.Shared.Address, file, "broken", 1, 2); err == nil {
		t.Error("a run with no answers gave figures")
	}
	got, err = schedule{1000, 41, time.Minute}.offer(testserver.Shared.Address, file, "loans")
	if err != nil || got.Errors != 20 || got.Failures["InvalidArgument"] != 20 || got.Offered > 1025 || got.P50 <= 0 {
		t.Errorf("on a schedule, got %+v, %v", got, err)
	}
}

func TestSummarize(t *testing.T) {
	var latencies []time.Duration
	for ms := 200; ms > 0; ms-- {
		latencies = append(latencies, time.Duration(ms)*time.Millisecond)
	}
	if got, _ := summarize(latencies, 203, 4*time.Second); !reflect.DeepEqual(got, report{CallsPerSecond: 50, P50: 100, P99: 198, Errors: 3}) {
		t.Errorf("got %+v", got)
	}
}
