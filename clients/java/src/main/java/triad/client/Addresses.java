package triad.client;

import io.grpc.Attributes;
import io.grpc.ChannelCredentials;
import io.grpc.EquivalentAddressGroup;
import io.grpc.Grpc;
import io.grpc.ManagedChannelBuilder;
import io.grpc.NameResolver;
import io.grpc.NameResolverProvider;
import io.grpc.NameResolverRegistry;
import io.grpc.StatusOr;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;

/** Where the servers are: one Unix socket, one name for DNS to resolve, or a list of replicas. */
final class Addresses {
  private static final Pattern LOOPBACK =
      Pattern.compile("localhost|127(\\.\\d{1,3}){3}|\\[::1]", Pattern.CASE_INSENSITIVE);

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

  boolean areLocal() {
    return hosts.stream().allMatch(host -> LOOPBACK.matcher(host.getHost()).matches());
  }

  ManagedChannelBuilder<?> channelBuilder(ChannelCredentials credentials) {
    if (socket != null) {
      String target = "unix://" + socket.toUri().getRawPath();
      var unix = (NettyChannelBuilder) Grpc.newChannelBuilder(target, credentials);
      // Netty would warn at every connection that this TCP option does not apply.
      return unix.withOption(ChannelOption.SO_KEEPALIVE, null).overrideAuthority("localhost");
    }
    if (hosts.size() == 1) {
      return Grpc.newChannelBuilder("dns:///" + escaped(hosts.get(0)), credentials);
    }
    var registry = new NameResolverRegistry();
    registry.register(new Replicas());
    return Grpc.newChannelBuilder("replicas:///triad", credentials, registry);
  }

  private static String escaped(URI host) {
    return host.getAuthority().replace("[", "%5B").replace("]", "%5D");
  }

  /** The address is a URI, as in the server's log, so a space is written %20. */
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

  /** An unknown host fails to connect, and gRPC then asks for the addresses again. */
  private static EquivalentAddressGroup replica(URI host) {
    return new EquivalentAddressGroup(
        new InetSocketAddress(host.getHost(), host.getPort()),
        Attributes.newBuilder()
            .set(EquivalentAddressGroup.ATTR_AUTHORITY_OVERRIDE, host.getAuthority())
            .build());
  }

  /** grpc-java has no resolver for a fixed list. */
  private final class Replicas extends NameResolverProvider {
    @Override
    public NameResolver newNameResolver(URI target, NameResolver.Args args) {
      return new NameResolver() {
        private Listener2 listener;

        @Override
        public String getServiceAuthority() {
          return hosts.get(0).getAuthority();
        }

        @Override
        public void start(Listener2 listener) {
          this.listener = listener;
          refresh();
        }

        @Override
        public void refresh() {
          args.getOffloadExecutor().execute(this::lookUp);
        }

        private void lookUp() {
          var replicas = StatusOr.fromValue(hosts.stream().map(Addresses::replica).toList());
          listener.onResult(ResolutionResult.newBuilder().setAddressesOrError(replicas).build());
        }

        @Override
        public void shutdown() {}
      };
    }

    @Override
    public String getDefaultScheme() {
      return "replicas";
    }

    @Override
    protected boolean isAvailable() {
      return true;
    }

    @Override
    protected int priority() {
      return 5;
    }
  }
}
