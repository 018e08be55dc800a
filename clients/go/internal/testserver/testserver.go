// Package testserver runs the conformance server, as tests/conformance/README.md describes.
package testserver

import (
	"bufio"
	"cmp"
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Server is a running `triad serve`.
type Server struct {
	Address string
	process *os.Process
	exited  chan struct{}
	log     strings.Builder
}

var (
	// Shared serves all the tests of a package.
	Shared *Server
	folder string
)

// Main is the body of a TestMain.
func Main(m *testing.M) {
	var err error
	if folder, err = os.MkdirTemp("", "triad"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	if Shared = launch(); Shared.Address == "" {
		log.Panic(Shared.Stop())
	}
	defer Shared.Stop()
	m.Run()
}

// Root returns the repository's folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "../../../..")
}

// File returns a path in the servers' folder, which holds the certificates.
func File(name string) string { return filepath.Join(folder, name) }

// Start runs a server until the test ends.
func Start(t *testing.T, flags ...string) *Server {
	t.Helper()
	server := launch(flags...)
	if server.Address == "" {
		t.Fatal(server.Stop())
	}
	t.Cleanup(func() { server.Stop() })
	return server
}

// Signal sends the server a signal, and does not wait for its effect.
func (s *Server) Signal(signal os.Signal) { s.process.Signal(signal) }

// Stop ends the server and returns its log.
func (s *Server) Stop() string {
	s.Signal(syscall.SIGTERM)
	<-s.exited
	return s.log.String()
}

// Replay returns what `triad replay` prints for one row of a batch, with the applicant's values.
func Replay(t *testing.T, record string, row int) string {
	t.Helper()
	command := exec.Command(python(), "-m", "triad_server", "replay", record, "--inputs", "--row", strconv.Itoa(row))
	command.Dir = Root()
	printed, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("replay of row %d: %v: %s", row, err, printed)
	}
	return string(printed)
}

func python() string {
	return cmp.Or(os.Getenv("TRIAD_PYTHON"), filepath.Join(Root(), ".venv/bin/python"))
}

func launch(flags ...string) *Server {
	command := exec.Command(python(), append([]string{"-m", "tests.conformance.server", folder}, flags...)...)
	command.Dir = Root()
	stderr, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		log.Panic(err)
	}
	server := &Server{process: command.Process, exited: make(chan struct{})}
	serving := make(chan string, 1)
	go func() {
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			server.log.WriteString(lines.Text() + "\n")
			var line struct {
				Message   string
				Addresses []string
			}
			if json.Unmarshal(lines.Bytes(), &line) == nil && line.Message == "serving" {
				serving <- line.Addresses[0]
			}
		}
		command.Wait()
		close(serving)
		close(server.exited)
	}()
	server.Address = <-serving
	return server
}
