package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	triad "triad.example/client"
	"triad.example/client/triadv1"
)

const mostScheduled = 1_000_000

// schedule is an open-loop load: calls leave on time, however slowly the earlier ones are answered.
type schedule struct {
	rate     float64
	calls    int
	deadline time.Duration
}

// offer sends prebuilt messages and leaves the replies unparsed, so that even a flood takes little
// of a machine that it shares with the server. A call's time runs from when it was due to leave.
func (s schedule) offer(address, file, model string) (report, error) {
	if s.rate <= 0 || s.deadline <= 0 || s.calls < 1 || s.calls > mostScheduled {
		return report{}, fmt.Errorf("-rate and -deadline must be positive, and -calls from 1 to %d", mostScheduled)
	}
	requests, err := readRequests(file, model)
	if err != nil {
		return report{}, err
	}
	client, err := connect(address, model)
	if err != nil {
		return report{}, err
	}
	defer client.Close()

	var calls sync.WaitGroup
	var counting sync.Mutex
	var latencies []time.Duration
	failures := map[string]int{}
	start := time.Now()
	due := func(call int) time.Time {
		return start.Add(time.Duration(float64(call) / s.rate * float64(time.Second)))
	}
	send := func(call int) {
		defer calls.Done()
		ctx, cancel := context.WithTimeout(context.Background(), s.deadline)
		defer cancel()
		_, err := client.Stub().Explain(ctx, nil, grpc.ForceCodec(prebuilt(requests[call%len(requests)])))
		took := time.Since(due(call))
		counting.Lock()
		defer counting.Unlock()
		switch {
		case err == nil:
			latencies = append(latencies, took)
		case errors.Is(err, triad.ErrOverloaded):
			failures["Overloaded"]++
		default:
			failures[status.Code(err).String()]++
		}
	}
	// Idle goroutines are reused, because growing a new goroutine's stack is costly.
	toIdle := make(chan int)
	defer close(toIdle)
	for call := range s.calls {
		time.Sleep(time.Until(due(call)))
		calls.Add(1)
		select {
		case toIdle <- call:
		default:
			go func() {
				send(call)
				for next := range toIdle {
					send(next)
				}
			}()
		}
	}
	offered := float64(s.calls) / time.Since(start).Seconds()
	calls.Wait()
	// A flood in which every call fails is a result too.
	measured, _ := summarize(latencies, s.calls, time.Since(start))
	measured.Errors, measured.Offered, measured.Failures = s.calls-len(latencies), offered, failures
	return measured, nil
}

// prebuilt is a codec that sends these bytes, whatever the request, and drops the reply.
type prebuilt []byte

func (p prebuilt) Marshal(any) ([]byte, error) { return p, nil }
func (prebuilt) Unmarshal([]byte, any) error   { return nil }
func (prebuilt) Name() string                  { return "proto" }

func readRequests(file, model string) ([][]byte, error) {
	applicants, err := readApplicants(file)
	if err != nil {
		return nil, err
	}
	requests := make([][]byte, len(applicants))
	for at, applicant := range applicants {
		features, err := structpb.NewStruct(applicant)
		if err == nil {
			requests[at], err = proto.Marshal(&triadv1.ExplainRequest{Model: model, Features: features})
		}
		if err != nil {
			return nil, fmt.Errorf("%s: applicant %d cannot be sent", file, at+1)
		}
	}
	return requests, nil
}
