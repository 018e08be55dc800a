package triad.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.grpc.Attributes;
import io.grpc.EquivalentAddressGroup;
import io.grpc.NameResolver;
import io.grpc.NameResolverProvider;
import io.grpc.NameResolverRegistry;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.URLEncoder;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Resolves a fixed list of {@code HOST:PORT} addresses, for which grpc-java has no resolver. */
final class Replicas extends NameResolverProvider {
  private static final String SCHEME = "triad-replicas";

  static {
    // Older gRPC has one resolver registry for the whole JVM, so the target string holds the list.
    NameResolverRegistry.getDefaultRegistry().register(new Replicas());
  }

  /** Returns the target for a channel to these hosts. */
  static String target(List<URI> hosts) {
    String list = hosts.stream().map(URI::getAuthority).collect(Collectors.joining(","));
    return SCHEME + ":///" + URLEncoder.encode(list, UTF_8);
  }

  @Override
  public NameResolver newNameResolver(URI target, NameResolver.Args args) {
    if (!SCHEME.equals(target.getScheme())) {
      return null;
    }
    var hosts = Stream.of(target.getPath().substring(1).split(","));
    return new Resolver(
        hosts.map(host -> URI.create("//" + host)).toList(), args.getOffloadExecutor());
  }

  @Override
  public String getDefaultScheme() {
    return SCHEME;
  }

  @Override
  protected boolean isAvailable() {
    return true;
  }

  /** Returns the lowest priority, so that the caller's other channels never default to this. */
  @Override
  protected int priority() {
    return 0;
  }

  private static final class Resolver extends NameResolver {
    private final List<URI> hosts;
    private final Executor lookUps;
    private Listener2 listener;

    Resolver(List<URI> hosts, Executor lookUps) {
      this.hosts = hosts;
      this.lookUps = lookUps;
    }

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
      lookUps.execute(
          () -> {
            var replicas = hosts.stream().map(Resolver::lookUp).toList();
            listener.onResult(ResolutionResult.newBuilder().setAddresses(replicas).build());
          });
    }

    @Override
    public void shutdown() {}

    /** Looks a host up. An unknown host fails to connect, and gRPC then calls refresh again. */
    private static EquivalentAddressGroup lookUp(URI host) {
      return new EquivalentAddressGroup(
          new InetSocketAddress(host.getHost(), host.getPort()),
          // Each replica's certificate is checked against its own name.
          Attributes.newBuilder()
              .set(EquivalentAddressGroup.ATTR_AUTHORITY_OVERRIDE, host.getAuthority())
              .build());
    }
  }
}
