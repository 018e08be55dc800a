package triad_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	triad "triad.example/client"
	"triad.example/client/internal/testserver"
)

// Go reads the proxy variables once in a process, so the calls are made by a copy of this test.
func TestLocalCallsBypassTheProxy(t *testing.T) {
	if os.Getenv("TRIAD_TEST_BEHIND_PROXY") != "" {
		callEveryLocalForm(t)
		return
	}
	var proxied atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		proxied.Add(1)
		reply.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()

	command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), "TRIAD_TEST_BEHIND_PROXY=1", "no_proxy=", "NO_PROXY=")
	for _, name := range []string{"http_proxy", "https_proxy", "grpc_proxy"} {
		command.Env = append(command.Env, name+"="+proxy.URL, strings.ToUpper(name)+"="+proxy.URL)
	}
	if output, err := command.CombinedOutput(); err != nil || proxied.Load() > 0 {
		t.Errorf("%d requests reached the proxy: %v\n%s", proxied.Load(), err, output)
	}
}

func callEveryLocalForm(t *testing.T) {
	address, socket := testserver.Shared.Address, "unix://"+testserver.File("unproxied.sock")
	testserver.Start(t, "--listen", socket)
	byName := strings.Replace(address, "127.0.0.1", "LocalHost", 1)
	for form, client := range map[string]*triad.Client{
		"number":      connect(t, address),
		"name":        connect(t, byName, triad.WithPlaintext()),
		"passthrough": connect(t, "passthrough:///"+byName, triad.WithPlaintext()),
		"replicas":    connect(t, address, triad.WithReplicas(byName), triad.WithPlaintext()),
		"socket":      connect(t, socket),
	} {
		if _, err := client.ListModels(context.Background()); err != nil {
			t.Errorf("%s: %v", form, err)
		}
	}
}
