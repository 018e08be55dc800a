package triad.client;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicInteger;

/** The JVM's proxy until it is closed. It counts connections, and hangs up on each. */
final class MockProxy implements AutoCloseable {
  final AtomicInteger connections = new AtomicInteger();
  private final ServerSocket listener = new ServerSocket(0, 0, InetAddress.getByName("127.0.0.1"));
  private final Properties before = (Properties) System.getProperties().clone();

  MockProxy() throws IOException {
    for (String prefix : new String[] {"http.proxy", "https.proxy", "socksProxy"}) {
      System.setProperty(prefix + "Host", "127.0.0.1");
      System.setProperty(prefix + "Port", "" + listener.getLocalPort());
    }
    // With these empty, Java makes no exception for loopback.
    System.setProperty("http.nonProxyHosts", "");
    System.setProperty("socksNonProxyHosts", "");
    new Thread(this::hangUpOnAll).start();
  }

  private void hangUpOnAll() {
    try {
      while (true) {
        var connection = listener.accept();
        connections.incrementAndGet();
        connection.close();
      }
    } catch (IOException closed) {
      // Closing the listener is how this thread is stopped.
    }
  }

  @Override
  public void close() throws IOException {
    System.setProperties(before);
    listener.close();
  }
}
