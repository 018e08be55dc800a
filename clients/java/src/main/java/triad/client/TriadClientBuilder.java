package triad.client;

import io.grpc.ChannelCredentials;
import io.grpc.ClientInterceptor;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannelBuilder;
import io.grpc.TlsChannelCredentials;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import triad.v1.TriadServiceGrpc;

/** A client's settings, from {@link TriadClient#builder}. Not safe for concurrent use. */
public final class TriadClientBuilder {
  // Several times the reply to the largest batch that a server takes by default.
  private static final int MAX_REPLY_BYTES = 256 << 20;
  private static final Map<String, ?> RETRY_POLICY =
      Map.of(
          "maxAttempts",
          5.0,
          "initialBackoff",
          "0.1s",
          "maxBackoff",
          "1s",
          "backoffMultiplier",
          2.0,
          "retryableStatusCodes",
          // grpc-java reports a write to a connection that has just closed as UNKNOWN.
          List.of("UNAVAILABLE", "UNKNOWN"));
  private static final Map<String, ?> SERVICE_CONFIG =
      Map.of(
          "loadBalancingConfig",
          List.of(Map.of("round_robin", Map.of())),
          "methodConfig",
          List.of(
              Map.of(
                  "name",
                  List.of(Map.of("service", TriadServiceGrpc.SERVICE_NAME)),
                  "retryPolicy",
                  RETRY_POLICY)));

  private final Addresses addresses;
  private final List<ClientInterceptor> interceptors = new ArrayList<>();
  private TlsChannelCredentials.Builder tls;
  private String serverName;
  private DigestPin pin;
  private boolean allowPlaintext;
  private Duration deadline = Duration.ofSeconds(5);
  private Duration batchDeadline = Duration.ofSeconds(60);

  TriadClientBuilder(Addresses addresses) {
    this.addresses = addresses;
  }

  /**
   * Pins one version's model, wording and policy, for every request that has no {@code
   * expected_digest} of its own. A call fails if the server does not hold that version.
   *
   * @param digest as {@code triad inspect} shows it
   * @return this builder
   */
  public TriadClientBuilder expectedDigest(String digest) {
    pin = new DigestPin(Objects.requireNonNull(digest));
    return this;
  }

  /**
   * Limits a call with its retries, and each answer in a stream.
   *
   * @param deadline 5 seconds by default
   * @return this builder
   */
  public TriadClientBuilder deadline(Duration deadline) {
    this.deadline = positive(deadline);
    return this;
  }

  /**
   * Limits a batch with its retries.
   *
   * @param deadline 60 seconds by default
   * @return this builder
   */
  public TriadClientBuilder batchDeadline(Duration deadline) {
    this.batchDeadline = positive(deadline);
    return this;
  }

  /**
   * Uses TLS, trusting the JVM's own authorities.
   *
   * @return this builder
   */
  public TriadClientBuilder tls() {
    tls = Objects.requireNonNullElseGet(tls, TlsChannelCredentials::newBuilder);
    return this;
  }

  /**
   * Uses TLS, trusting only the given authorities.
   *
   * @param authorities their certificates, in PEM
   * @return this builder
   * @throws UncheckedIOException if the file cannot be read
   */
  public TriadClientBuilder tls(Path authorities) {
    try {
      tls().tls.trustManager(authorities.toFile());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    return this;
  }

  /**
   * Uses mutual TLS.
   *
   * @param chain the client's certificate chain, in PEM
   * @param key its unencrypted PKCS #8 key, in PEM
   * @return this builder
   * @throws UncheckedIOException if a file cannot be read
   */
  public TriadClientBuilder clientCertificate(Path chain, Path key) {
    try {
      tls().tls.keyManager(chain.toFile(), key.toFile());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    return this;
  }

  /**
   * Uses TLS, and says which name the server's certificate must have.
   *
   * @param name by default the address's host, or "localhost" for a Unix socket
   * @return this builder
   */
  public TriadClientBuilder serverName(String name) {
    serverName = Objects.requireNonNull(name);
    return tls();
  }

  /**
   * Permits plaintext beyond loopback, as when a service mesh does the encrypting.
   *
   * @return this builder
   */
  public TriadClientBuilder allowPlaintext() {
    allowPlaintext = true;
    return this;
  }

  /**
   * Adds an interceptor, as for tracing.
   *
   * @param interceptor sees every call
   * @return this builder
   */
  public TriadClientBuilder intercept(ClientInterceptor interceptor) {
    interceptors.add(interceptor);
    return this;
  }

  /**
   * {@return a client, which connects on its first call}
   *
   * @throws IllegalStateException if applicants' data would leave this machine in plaintext
   */
  public TriadClient build() {
    ManagedChannelBuilder<?> channel =
        addresses
            .channelBuilder(credentials())
            .defaultServiceConfig(SERVICE_CONFIG)
            .disableServiceConfigLookUp()
            // gRPC does not retry a request that outgrows this buffer, which is 1 MB by default.
            .perRpcBufferLimit(16 << 20)
            .retryBufferSize(64 << 20)
            .maxInboundMessageSize(MAX_REPLY_BYTES)
            .intercept(interceptors);
    // A Unix socket cannot break unnoticed, and older gRPC logs a warning if it has a keepalive.
    if (!addresses.isSocket()) {
      channel.keepAliveTime(30, TimeUnit.SECONDS);
    }
    if (pin != null) {
      channel.intercept(pin);
    }
    if (serverName != null) {
      channel.overrideAuthority(serverName);
    }
    return new TriadClient(channel.build(), deadline, batchDeadline);
  }

  private ChannelCredentials credentials() {
    if (tls != null) {
      return tls.build();
    }
    if (!allowPlaintext && !addresses.areLocal()) {
      throw new IllegalStateException(
          "the address is not loopback, and applicants' data would cross the network in plaintext."
              + " Call tls(), or allowPlaintext()");
    }
    return InsecureChannelCredentials.create();
  }

  private static Duration positive(Duration deadline) {
    if (deadline.toNanos() <= 0) {
      throw new IllegalArgumentException("a deadline must be positive");
    }
    return deadline;
  }
}
