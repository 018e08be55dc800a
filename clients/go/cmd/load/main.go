// Command load measures Explain calls to a server on this machine, and prints one JSON object.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	triad "triad.example/client"
)

const mostCalls, mostCallers = 10_000_000, 10_000

// report is the result of a run. Its rate and latencies count only the calls that succeeded,
// because quick refusals would make them look better.
type report struct {
	CallsPerSecond float64 `json:"calls_per_second"`
	P50            float64 `json:"p50_ms"`
	P99            float64 `json:"p99_ms"`
	Errors         int     `json:"errors"`
	// With -rate: the number of calls actually sent each second, and the failures by kind.
	Offered  float64        `json:"offered_per_second,omitempty"`
	Failures map[string]int `json:"failures,omitempty"`
}

func main() {
	address := flag.String("address", "", "a loopback host:port, or unix:///path")
	file := flag.String("applicants", "", "a `file` of JSON lines, each an object of features; used in rotation")
	model := flag.String("model", "", "the model's name, if the server holds several")
	concurrency := flag.Int("concurrency", 1, "calls under way at once, on one connection")
	calls := flag.Int("calls", 1000, "calls in all")
	rate := flag.Float64("rate", 0, "send this many calls a second, answered or not, in place of -concurrency")
	deadline := flag.Duration("deadline", 200*time.Millisecond, "each call's, with -rate")
	flag.Parse()
	log.SetFlags(0)
	if *address == "" || *file == "" {
		log.Fatal("-address and -applicants are required")
	}
	var measured report
	var err error
	if *rate != 0 {
		// Leave the other cores to the server.
		runtime.GOMAXPROCS(1)
		debug.SetGCPercent(800)
		measured, err = schedule{*rate, *calls, *deadline}.offer(*address, *file, *model)
	} else {
		measured, err = run(*address, *file, *model, *concurrency, *calls)
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(measured)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(address, file, model string, concurrency, calls int) (report, error) {
	if concurrency < 1 || concurrency > mostCallers || calls < 1 || calls > mostCalls {
		return report{}, fmt.Errorf("-concurrency runs from 1 to %d, and -calls from 1 to %d", mostCallers, mostCalls)
	}
	applicants, err := readApplicants(file)
	if err != nil {
		return report{}, err
	}
	client, err := connect(address, model)
	if err != nil {
		return report{}, err
	}
	defer client.Close()

	var next atomic.Int64
	var callers sync.WaitGroup
	var firstError sync.Once
	latencies := make([][]time.Duration, concurrency)
	start := time.Now()
	for caller := range concurrency {
		callers.Add(1)
		go func() {
			defer callers.Done()
			for call := int(next.Add(1)) - 1; call < calls; call = int(next.Add(1)) - 1 {
				sent := time.Now()
				request := triad.Request{Model: model, Features: applicants[call%len(applicants)]}
				if _, err := client.Explain(context.Background(), request); err != nil {
					firstError.Do(func() { log.Print("first error: ", err) })
				} else {
					latencies[caller] = append(latencies[caller], time.Since(sent))
				}
			}
		}()
	}
	callers.Wait()
	elapsed := time.Since(start)
	return summarize(slices.Concat(latencies...), calls, elapsed)
}

// connect returns a client that has made its connection, so that connecting is not timed.
func connect(address, model string) (*triad.Client, error) {
	// A retry would hide an error.
	client, err := triad.New(address, triad.WithDialOptions(grpc.WithDisableRetry()))
	if errors.Is(err, triad.ErrPlaintext) {
		return nil, errors.New("-address must be a loopback host:port or a Unix socket")
	} else if err != nil {
		return nil, err
	}
	if _, err := client.GetModel(context.Background(), model, ""); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

func summarize(latencies []time.Duration, calls int, elapsed time.Duration) (report, error) {
	if len(latencies) == 0 {
		return report{}, errors.New("every call failed")
	}
	slices.Sort(latencies)
	answered := float64(len(latencies))
	nearestRank := func(percent float64) float64 {
		return float64(latencies[int(math.Ceil(percent*answered/100))-1]) / float64(time.Millisecond)
	}
	return report{CallsPerSecond: answered / elapsed.Seconds(), P50: nearestRank(50), P99: nearestRank(99), Errors: calls - len(latencies)}, nil
}

func readApplicants(path string) ([]triad.Features, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var applicants []triad.Features
	for lines := json.NewDecoder(file); lines.More(); {
		var features triad.Features
		if lines.Decode(&features) != nil {
			return nil, fmt.Errorf("%s: applicant %d is not a JSON object", path, len(applicants)+1)
		}
		applicants = append(applicants, features)
	}
	if len(applicants) == 0 {
		return nil, fmt.Errorf("%s holds no applicants", path)
	}
	return applicants, nil
}
