package triad.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonParser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.function.Executable;

/** The real server with the conformance models, in a process of its own. */
public final class Server implements AutoCloseable {
  static final Path ROOT = Path.of("../..").toAbsolutePath().normalize();
  static final Path FOLDER = Path.of("target/conformance").toAbsolutePath();
  private static final String PYTHON =
      System.getenv().getOrDefault("TRIAD_PYTHON", ROOT + "/.venv/bin/python");

  /** Long enough that no test meets it by accident on a loaded machine. */
  static final Duration PATIENCE = Duration.ofSeconds(90);

  private static Server shared;

  public final String address;
  private final Process process;
  private final Path log;

  Server(String... flags) throws Exception {
    var command = new ArrayList<>(List.of(PYTHON, "-m", "tests.conformance.server", "" + FOLDER));
    command.addAll(List.of(flags));
    log = Files.createTempFile(Files.createDirectories(FOLDER), "server", ".log");
    process =
        new ProcessBuilder(command).directory(ROOT.toFile()).redirectError(log.toFile()).start();
    Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
    waitUntil(() -> !logged("\"serving\"").isEmpty() || !process.isAlive());
    assertTrue(process.isAlive(), Files.readString(log));
    var serving = JsonParser.parseString(logged("\"serving\"").get(0)).getAsJsonObject();
    address = serving.getAsJsonArray("addresses").get(0).getAsString();
  }

  /** One plain server for the tests that leave it as they found it. */
  public static synchronized Server shared() throws Exception {
    if (shared == null) {
      shared = new Server();
    }
    return shared;
  }

  /** Returns what `triad replay` prints for one row of a batch, with the applicant's values. */
  static String replay(Path record, int row) throws Exception {
    var command =
        List.of(PYTHON, "-m", "triad_server", "replay", "" + record, "--inputs", "--row=" + row);
    var replay =
        new ProcessBuilder(command).directory(ROOT.toFile()).redirectErrorStream(true).start();
    var printed = new String(replay.getInputStream().readAllBytes(), UTF_8);
    assertEquals(0, replay.waitFor(), printed);
    return printed;
  }

  static void waitUntil(Callable<Boolean> condition) throws Exception {
    long start = System.nanoTime();
    while (!condition.call()) {
      assertTrue(System.nanoTime() - start < PATIENCE.toNanos(), "gave up waiting");
      Thread.sleep(20);
    }
  }

  public static TriadClientBuilder clientOf(String... addresses) {
    return TriadClient.builder(addresses).deadline(PATIENCE).batchDeadline(PATIENCE);
  }

  TriadClient client() {
    return clientOf(address).build();
  }

  List<String> logged(String text) throws IOException {
    var lines = new String(Files.readAllBytes(log), UTF_8).lines();
    return lines.filter(line -> line.contains(text) && line.endsWith("}")).toList();
  }

  void signal(String name) throws Exception {
    String kill = "kill -" + name + " " + process.pid();
    assertEquals(0, new ProcessBuilder("sh", "-c", kill).start().waitFor());
  }

  /** Runs the steps while the server is frozen with its connections open. */
  void whileFrozen(Executable steps) throws Throwable {
    signal("STOP");
    try {
      steps.execute();
    } finally {
      signal("CONT");
    }
  }

  void stop() {
    process.destroy();
    process.onExit().join();
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }
}
