package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static triad.client.Cases.declined;
import static triad.client.Server.clientOf;

import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TransportTest {
  private static Path file(String name) {
    return Server.FOLDER.resolve(name);
  }

  private static Server tlsServer(String... more) throws Exception {
    var tls =
        Stream.of("--tls-cert", "" + file("server.pem"), "--tls-key", "" + file("server.key"));
    return new Server(Stream.concat(tls, Stream.of(more)).toArray(String[]::new));
  }

  private static void answers(TriadClientBuilder builder) {
    try (TriadClient client = builder.build()) {
      assertEquals(1.25, client.explain(declined("")).getExplanation().getRawScore());
    }
  }

  private static void refuses(TriadClientBuilder builder) {
    assertThrows(TriadException.Unavailable.class, () -> answers(builder));
  }

  @Test
  void unixSocket(@TempDir Path folder) throws Exception {
    Path socket = folder.resolve("triad.sock");
    try (var server = new Server("--listen", "unix://" + socket)) {
      answers(clientOf(server.address));
      Files.createSymbolicLink(folder.resolve("a b%"), socket);
      answers(clientOf("unix://" + folder + "/a%20b%25"));
      answers(clientOf("unix:" + Path.of("").toAbsolutePath().relativize(socket)));
    }
  }

  @Test
  void tlsOnAUnixSocket(@TempDir Path folder) throws Exception {
    try (var server = tlsServer("--listen", "unix://" + folder.resolve("tls.sock"))) {
      answers(clientOf(server.address).tls(file("ca.pem")));
    }
  }

  @Test
  void tls() throws Exception {
    try (var server = tlsServer()) {
      String byName = server.address.replace("127.0.0.1", "localhost");
      answers(clientOf(server.address).tls(file("ca.pem")));
      answers(clientOf("dns:///" + byName).tls(file("ca.pem")));
      answers(clientOf(byName, server.address).tls(file("ca.pem")));
      refuses(clientOf(server.address));
      refuses(clientOf(server.address).tls());
      refuses(clientOf(server.address).tls(file("other-ca.pem")));
      refuses(clientOf(server.address).tls(file("ca.pem")).serverName("other.example"));
      refuses(clientOf(byName, server.address).tls(file("ca.pem")).serverName("other.example"));
    }
  }

  @Test
  void mutualTls() throws Exception {
    try (var server = tlsServer("--tls-client-ca", "" + file("ca.pem"))) {
      var builder = clientOf(server.address).tls(file("ca.pem"));
      refuses(builder);
      answers(builder.clientCertificate(file("client.pem"), file("client.key")));
    }
  }

  @Test
  void replicasTakeTurnsAndCoverForEachOther() throws Exception {
    Server first = Server.shared();
    try (var second = new Server();
        var client = clientOf(first.address, second.address).build()) {
      Server.waitUntil(
          () -> {
            client.explain(declined("warming"));
            return !first.logged("warming").isEmpty() && !second.logged("warming").isEmpty();
          });
      for (int call = 0; call < 20; call++) {
        client.explain(declined("in turn"));
      }
      Server.waitUntil(
          () -> first.logged("in turn").size() + second.logged("in turn").size() == 20);
      assertEquals(10, second.logged("in turn").size());

      second.signal("KILL");
      for (int call = 0; call < 20; call++) {
        assertEquals(1.25, client.explain(declined("")).getExplanation().getRawScore());
      }
    }
  }

  @Test
  void localCallsBypassTheProxy(@TempDir Path folder) throws Exception {
    String address = Server.shared().address;
    String byName = address.replace("127.0.0.1", "localhost");
    try (var socket = new Server("--listen", "unix://" + folder.resolve("triad.sock"));
        var proxy = new MockProxy()) {
      Stream.of(address, byName, socket.address).forEach(local -> answers(clientOf(local)));
      answers(clientOf(address, byName));
      assertEquals(0, proxy.connections.get());

      // A plain channel does go to the proxy, so the settings were in force.
      var plain = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
      plain.getState(true);
      Server.waitUntil(() -> proxy.connections.get() > 0);
      plain.shutdownNow();
    }
  }

  /** Building a client opens no connection, and these make no call. */
  @Test
  void plaintextBeyondLoopbackMustBeAskedFor() {
    var builder = TriadClient.builder("127.0.0.1:1", "127.0.0.1.example:1");
    assertThrows(IllegalStateException.class, builder::build);
    builder.allowPlaintext().build().close();
    Stream.of("[::1]:1", "[0:0:0:0:0:0:0:1]:1", "LocalHost:1", "127.0.0.2:1", "0.0.0.0:1")
        .forEach(local -> TriadClient.builder(local).build().close());
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "localhost", "localhost:0", "localhost:65536", "http://localhost:1"})
  void aBadAddressIsRefusedAtOnce(String address) {
    assertThrows(IllegalArgumentException.class, () -> TriadClient.builder(address));
  }

  @Test
  void aBadSettingIsRefusedAtOnce() {
    var builder = TriadClient.builder("127.0.0.1:1");
    assertThrows(IllegalArgumentException.class, () -> builder.deadline(Duration.ZERO));
    assertThrows(UncheckedIOException.class, () -> builder.tls(file("absent.pem")));
    assertThrows(IllegalArgumentException.class, TriadClient::builder);
  }
}
