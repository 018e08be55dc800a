package triad_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
	"triad.example/client/triadv1"
)

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

// awaitConnection returns the address of the server that answered.
func awaitConnection(t *testing.T, client *triad.Client) string {
	var server peer.Peer
	must(client.Stub().ListModels(context.Background(), &triadv1.ListModelsRequest{}, grpc.WaitForReady(true), grpc.Peer(&server)))
	return server.Addr.String()
}

func startTLS(t *testing.T, flags ...string) *testserver.Server {
	return testserver.Start(t, append(flags, "--tls-cert", testserver.File("server.pem"), "--tls-key", testserver.File("server.key"))...)
}

func wantRefused(t *testing.T, address string, options ...triad.Option) {
	t.Helper()
	_, err := connect(t, address, append(options, triad.WithDialOptions(grpc.WithDisableRetry()))...).ListModels(context.Background())
	wantError(t, err, triad.ErrUnavailable)
}

func streamOne(client *triad.Client, request triad.Request) triad.Result {
	for result, err := range client.ExplainStream(context.Background(), slices.Values([]triad.Request{request})) {
		return must(result, err)
	}
	panic("the stream had no reply")
}

func TestAClientsDigestPinsEveryCallWithoutItsOwn(t *testing.T) {
	ctx, address := context.Background(), testserver.Shared.Address
	loans := must(connect(t, address).GetModel(ctx, "loans", "")).Model.Ref
	draft := must(connect(t, address).GetModel(ctx, "draft", "")).Model.Ref
	client := connect(t, address, triad.WithDigest("a digest that no version has"))
	for digest, want := range map[string]error{"": triad.ErrDigestMismatch, loans.Digest: nil} {
		request := triad.Request{Model: "loans", Features: withDebt(0.5), Digest: digest}
		_, err := client.Explain(ctx, request)
		wantError(t, err, want)
		_, err = client.WhatWouldChange(ctx, request)
		wantError(t, err, want)
		wantError(t, streamOne(client, request).Err, want)
		// Rows that differ in their names make the client ask for the model's features first.
		for _, second := range []triad.Features{request.Features, {}} {
			rows := []triad.Features{request.Features, second}
			_, err = client.ExplainBatch(ctx, triad.Batch{Model: "loans", Rows: rows, Digest: digest})
			wantError(t, err, want)
		}
		_, err = client.GetVersion(ctx, "loans", digest)
		wantError(t, err, want)
	}
	_, err := client.GetModel(ctx, "loans", "")
	current := map[string]string{"model": "loans", "digest": loans.Digest, "model_digest": loans.ModelDigest}
	(&failure{codes.FailedPrecondition, "ERROR_REASON_DIGEST_MISMATCH", current}).check(t, err)
	client = connect(t, address, triad.WithDigest(draft.Digest))
	if found := must(client.Explain(ctx, triad.Request{Features: withDebt(0.5)})).Model; found.Name != "draft" || found.TriadVersion == "" {
		t.Errorf("the digest alone found %v", found)
	}
	if _, err := triad.New(address, triad.WithDigest("")); err == nil {
		t.Error("an empty digest was accepted")
	}
}

func TestUnixSocket(t *testing.T) {
	address := "unix://" + testserver.File("triad.sock")
	testserver.Start(t, "--listen", address)
	named("declined").explain(t, connect(t, address))
}

func TestMutualTLS(t *testing.T) {
	ca := testserver.File("ca.pem")
	address := startTLS(t, "--tls-client-ca", ca).Address
	identity := triad.WithClientCertificate(testserver.File("client.pem"), testserver.File("client.key"))
	named("declined").explain(t, connect(t, address, triad.WithTLS(ca), identity))
	wantRefused(t, address, triad.WithTLS(ca))
}

func TestBadTLSFilesAreRefusedAtOnce(t *testing.T) {
	for name, option := range map[string]triad.Option{
		"absent":      triad.WithTLS(testserver.File("absent.pem")),
		"not PEM":     triad.WithTLS(testserver.File("loans.triad")),
		"another key": triad.WithClientCertificate(testserver.File("client.pem"), testserver.File("server.key")),
	} {
		if _, err := triad.New(testserver.Shared.Address, option); err == nil {
			t.Error(name, "was accepted")
		}
	}
}

func TestTLSAndRoundRobin(t *testing.T) {
	first, second := startTLS(t), startTLS(t)
	wantRefused(t, first.Address)
	wantRefused(t, first.Address, triad.WithTLS(testserver.File("other-ca.pem")))

	client := connect(t, first.Address, triad.WithReplicas(second.Address), triad.WithTLS(testserver.File("ca.pem")))
	one, giveUp := awaitConnection(t, client), time.Now().Add(time.Minute)
	for awaitConnection(t, client) == one && time.Now().Before(giveUp) {
	}
	calls := map[string]int{}
	for range 20 {
		calls[awaitConnection(t, client)]++
	}
	if calls[first.Address] != 10 || calls[second.Address] != 10 {
		t.Errorf("the calls were shared as %v", calls)
	}
	first.Stop()
	for range 4 {
		named("declined").explain(t, client)
	}
}

// fragile is a connection that breaks as the first applicant goes through it.
type fragile struct {
	net.Conn
	broken *atomic.Bool
}

func (f fragile) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("debt")) && !f.broken.Swap(true) {
		f.Close()
	}
	return f.Conn.Write(data)
}

func TestRetry(t *testing.T) {
	breakingOnce := func(options ...grpc.DialOption) *triad.Client {
		var broken atomic.Bool
		dialer := grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) {
			connection, err := net.Dial("tcp", address)
			return fragile{connection, &broken}, err
		})
		return connect(t, testserver.Shared.Address, triad.WithDialOptions(append(options, dialer)...))
	}
	request := named("declined").request(t, nil)
	_, err := breakingOnce(grpc.WithDisableRetry()).Explain(context.Background(), request)
	wantError(t, err, triad.ErrUnavailable)
	named("declined").explain(t, breakingOnce())

	request.Features["padding"] = strings.Repeat("x", 1<<20)
	results := must(breakingOnce().ExplainBatch(context.Background(), triad.Batch{Model: "loans", Rows: []triad.Features{request.Features}, IncludeFeatures: true}))
	checkRows(t, results, "declined")
}

func TestDeadlines(t *testing.T) {
	server := testserver.Start(t)
	client := connect(t, server.Address, triad.WithTimeout(time.Nanosecond), triad.WithBatchTimeout(time.Nanosecond))
	request := named("declined").request(t, client)
	patient, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	must(client.Explain(patient, request))
	_, err := client.Explain(context.Background(), request)
	wantError(t, err, context.DeadlineExceeded)
	_, err = client.ExplainBatch(context.Background(), triad.Batch{Rows: []triad.Features{request.Features}})
	wantError(t, err, context.DeadlineExceeded)

	// With no option at all, a frozen server must not hang the caller.
	plain := must(triad.New(server.Address))
	defer plain.Close()
	must(plain.Explain(patient, request))
	server.Signal(syscall.SIGSTOP)
	defer server.Signal(syscall.SIGCONT)
	for err = nil; err == nil; { // The signal takes a moment.
		_, err = plain.Explain(context.Background(), request)
	}
	wantError(t, err, context.DeadlineExceeded)
}

func TestCallsThatGRPCDropsAreOverload(t *testing.T) {
	server := testserver.Start(t, "--max-waiting", "1")
	client := connect(t, server.Address)
	awaitConnection(t, client)
	failures := make(chan error)
	for range 200 {
		go func() {
			_, err := client.ListModels(context.Background())
			failures <- err
		}()
	}
	dropped := 0
	for range 200 {
		if err := <-failures; err != nil {
			dropped++
			if !errors.Is(err, triad.ErrOverloaded) || errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		}
	}
	if dropped == 0 {
		t.Error("no call was dropped")
	}
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := client.ListModels(cancelled)
	wantError(t, err, context.Canceled)
}

func TestConcurrentUse(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	var callers sync.WaitGroup
	for _, a := range cases.Applicants {
		if a.Error != nil {
			continue
		}
		request := a.request(t, client)
		callers.Add(2)
		go func() {
			defer callers.Done()
			for range 10 {
				a.explain(t, client)
			}
		}()
		go func() {
			defer callers.Done()
			for result, err := range client.ExplainStream(context.Background(), slices.Values(slices.Repeat([]triad.Request{request}, 10))) {
				a.check(t, must(result, err))
			}
		}()
	}
	callers.Wait()
}

func TestStreamPacesAndStopsAnEndlessSource(t *testing.T) {
	client, request := connect(t, testserver.Shared.Address), named("declined").request(t, nil)
	var taken atomic.Int64
	stopped := make(chan struct{})
	endless := func(yield func(triad.Request) bool) {
		defer close(stopped)
		for taken.Add(1); yield(request); taken.Add(1) {
		}
	}
	var answered int64
	for result, err := range client.ExplainStream(context.Background(), endless) {
		named("declined").check(t, must(result, err))
		if ahead := taken.Load() - answered; ahead > 256 {
			t.Fatalf("the source is %d ahead", ahead)
		}
		if answered++; answered == 1000 {
			break
		}
	}
	<-stopped
}

func TestCloseEndsCalls(t *testing.T) {
	client := connect(t, testserver.Shared.Address)
	var last error
	for _, last = range client.ExplainStream(context.Background(), slices.Values(make([]triad.Request, 100_000))) {
		must(0, client.Close())
	}
	if last == nil {
		t.Error("the stream ended as if it were complete")
	}
	_, err := client.ListModels(context.Background())
	wantError(t, err, context.Canceled)
}
