package triad

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"triad.example/client/triadv1"
)

// No call changes a later answer, so every RPC is safe to retry. Five attempts span about a second and a half.
const serviceConfig = `{
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{
    "name": [{"service": "triad.v1.TriadService"}],
    "retryPolicy": {
      "maxAttempts": 5, "initialBackoff": "0.1s", "maxBackoff": "1s", "backoffMultiplier": 2,
      "retryableStatusCodes": ["UNAVAILABLE"]
    }
  }]
}`

// ErrPlaintext is why [New] refuses an address on another host without [WithTLS] or [WithPlaintext].
var ErrPlaintext = errors.New("applicants' data would cross the network in plaintext; use WithTLS or WithPlaintext")

// Option configures a [Client].
type Option func(*settings)

type settings struct {
	addresses                 []string
	timeout, batchTimeout     time.Duration
	tls, plaintext            bool
	caFile, certFile, keyFile string
	pinned                    bool
	digest                    string
	dialOptions               []grpc.DialOption
}

func defaults(address string) *settings {
	return &settings{addresses: []string{address}, timeout: 5 * time.Second, batchTimeout: time.Minute}
}

// WithDigest pins one version's model, wording and policy, for every call that has no Digest of
// its own. [New] refuses an empty digest, such as that of an unset environment variable.
func WithDigest(digest string) Option {
	return func(s *settings) { s.pinned, s.digest = true, digest }
}

// WithTimeout sets the deadline, retries included, of a call whose context has none. The default
// is 5 seconds. Batches use [WithBatchTimeout], and streams have no default deadline.
func WithTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.timeout = timeout }
}

// WithBatchTimeout is [WithTimeout] for batches. The default is a minute.
func WithBatchTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.batchTimeout = timeout }
}

// WithReplicas adds "host:port" addresses. Calls go round-robin over those that are up.
func WithReplicas(addresses ...string) Option {
	return func(s *settings) { s.addresses = append(s.addresses, addresses...) }
}

// WithTLS turns TLS on, trusting the authorities in a PEM file, or the system's if caFile is empty.
func WithTLS(caFile string) Option {
	return func(s *settings) { s.tls, s.caFile = true, caFile }
}

// WithClientCertificate turns mutual TLS on. The PEM files are read for each new connection, so
// they can be replaced while the client runs.
func WithClientCertificate(certFile, keyFile string) Option {
	return func(s *settings) { s.tls, s.certFile, s.keyFile = true, certFile, keyFile }
}

// WithPlaintext allows another host without TLS, as when a service mesh encrypts the traffic.
func WithPlaintext() Option {
	return func(s *settings) { s.plaintext = true }
}

// WithDialOptions adds gRPC options, such as a tracer. They override the client's own.
func WithDialOptions(options ...grpc.DialOption) Option {
	return func(s *settings) { s.dialOptions = append(s.dialOptions, options...) }
}

func (s *settings) dial() (target string, options []grpc.DialOption, err error) {
	transport, err := s.credentials()
	if err != nil {
		return "", nil, fmt.Errorf("triad: %w", err)
	}
	options = []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithUnaryInterceptor(s.intercept),
		grpc.WithDefaultServiceConfig(serviceConfig),
		// Ignore any service config published in DNS, which would replace the one above.
		grpc.WithDisableServiceConfig(),
		// By default gRPC refuses a reply over 4 MB, and never retries a request over 256 KB.
		// A batch can exceed both limits.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.MaxRetryRPCBufferSize(math.MaxInt32)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
		// By default gRPC would take up to two minutes to notice that a sidecar is back.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
	// gRPC bypasses the proxy for only some spellings of a loopback address. gRPC also cannot proxy
	// only some replicas, so one local address turns the proxy off for all of them.
	if slices.ContainsFunc(s.addresses, isLocal) {
		options = append(options, grpc.WithNoProxy())
	}
	target = s.addresses[0]
	if len(s.addresses) > 1 {
		var state resolver.State
		for _, address := range s.addresses {
			state.Addresses = append(state.Addresses, resolver.Address{Addr: address, ServerName: address})
		}
		replicas := manual.NewBuilderWithScheme("replicas")
		replicas.InitialState(state)
		target, options = "replicas:///triad", append(options, grpc.WithResolvers(replicas))
	}
	return target, append(options, s.dialOptions...), nil
}

// intercept gives each unary call its default deadline, and turns its failure into an [*Error].
func (s *settings) intercept(ctx context.Context, method string, request, reply any,
	connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if _, set := ctx.Deadline(); !set {
		timeout := s.timeout
		if method == triadv1.TriadService_BatchExplain_FullMethodName {
			timeout = s.batchTimeout
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return callError(ctx, connection, invoke(ctx, method, request, reply, connection, options...))
}

func (s *settings) credentials() (credentials.TransportCredentials, error) {
	if !s.tls {
		for _, address := range s.addresses {
			if !s.plaintext && !isLocal(address) {
				return nil, fmt.Errorf("%q is not a loopback host:port or a Unix socket: %w", address, ErrPlaintext)
			}
		}
		return insecure.NewCredentials(), nil
	}
	config := &tls.Config{}
	if s.caFile != "" {
		authorities, err := os.ReadFile(s.caFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("%s holds no PEM certificate", s.caFile)
		}
	}
	if s.certFile != "" || s.keyFile != "" {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			certificate, err := tls.LoadX509KeyPair(s.certFile, s.keyFile)
			return &certificate, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, err
		}
	}
	return credentials.NewTLS(config), nil
}

// isLocal reports whether an address is on this machine. It never looks a host name up, because
// the answer could change later.
func isLocal(address string) bool {
	if strings.HasPrefix(address, "unix:") || strings.HasPrefix(address, "unix-abstract:") {
		return true
	}
	address = strings.TrimPrefix(strings.TrimPrefix(address, "dns:///"), "passthrough:///")
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = address // It has no port.
	}
	// ":50051" and "0.0.0.0:50051", where a server may say that it listens, reach this machine too.
	ip := net.ParseIP(host)
	return strings.EqualFold(host, "localhost") || strings.HasPrefix(address, ":") && host == "" ||
		ip.IsLoopback() || ip.IsUnspecified()
}
