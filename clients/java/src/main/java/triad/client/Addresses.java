package triad.client;

import com.google.common.net.InetAddresses;
import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.ManagedChannelBuilder;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import java.net.InetAddress;
import java.net.URI;
import java.nio.file.Path;
import java.util.List;

/** Where the servers are: one Unix socket, one name for DNS to resolve, or a list of replicas. */
final class Addresses {
  private final Path socket;
  private final List<URI> hosts;

  Addresses(List<String> addresses) {
    if (addresses.isEmpty()) {
      throw new IllegalArgumentException("give at least one address");
    }
    boolean unix = addresses.size() == 1 && addresses.get(0).startsWith("unix:");
    socket = unix ? socketPath(addresses.get(0)) : null;
    hosts = unix ? List.of() : addresses.stream().map(Addresses::parse).toList();
  }

  boolean isSocket() {
    return socket != null;
  }

  boolean areLocal() {
    return hosts.stream().allMatch(Addresses::isLocal);
  }

  ManagedChannelBuilder<?> channelBuilder(ChannelCredentials credentials) {
    if (isSocket()) {
      String target = "unix://" + socket.toUri().getRawPath();
      var unix = (NettyChannelBuilder) Grpc.newChannelBuilder(target, credentials);
      // Netty would warn at every connection that this TCP option does not apply.
      return unix.withOption(ChannelOption.SO_KEEPALIVE, null).overrideAuthority("localhost");
    }
    if (hosts.size() > 1) {
      return Grpc.newChannelBuilder(Replicas.target(hosts), credentials);
    }
    // gRPC reads the target as a URI, whose path cannot hold an IPv6 address's brackets.
    String escaped = hosts.get(0).getAuthority().replace("[", "%5B").replace("]", "%5D");
    var channel = Grpc.newChannelBuilder("dns:///" + escaped, credentials);
    // By default, gRPC can send even a loopback call to the proxy that the JVM's properties name.
    // Only its DNS resolver does so: sockets and lists of replicas never use a proxy.
    return areLocal() ? channel.proxyDetector(address -> null) : channel;
  }

  /** Returns the path in a unix: address. The address is a URI, so a space is written %20. */
  private static Path socketPath(String address) {
    return Path.of(URI.create(address).getSchemeSpecificPart().replaceFirst("^//", ""));
  }

  private static URI parse(String address) {
    URI host = URI.create("//" + address.replaceFirst("^dns:///", ""));
    if (host.getPort() < 1 || host.getPort() > 65535 || !host.getPath().isEmpty()) {
      throw new IllegalArgumentException(
          "'" + address + "' is neither HOST:PORT nor a lone unix:///PATH");
    }
    return host;
  }

  /** Tells whether an address is on this machine, without DNS, whose answer can change. */
  private static boolean isLocal(URI address) {
    String host = address.getHost();
    if (!InetAddresses.isUriInetAddress(host)) {
      return host.equalsIgnoreCase("localhost");
    }
    InetAddress number = InetAddresses.forUriString(host);
    // A server may log 0.0.0.0 as its address, and dialling that reaches this machine.
    return number.isLoopbackAddress() || number.isAnyLocalAddress();
  }
}
