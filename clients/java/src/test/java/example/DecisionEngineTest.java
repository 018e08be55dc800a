package example;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import triad.client.Server;

class DecisionEngineTest {
  private static final String APPLICATION =
      """
      {"id": "A-1", "model": "%s", "rawScore": %s,
       "features": {"debt": null, "année": 20000000, "職業": "office"}}
      """;
  private static final String REASONS =
      "A-1: declined\n  NO_DEBT: No record of the amounts that the applicant owes\n";

  @TempDir Path folder;
  private String model = "loans";
  private final ByteArrayOutputStream printed = new ByteArrayOutputStream();

  /** Decides on an application with this score, or catches up when there is none. */
  private boolean run(String address, String score) throws Exception {
    printed.reset();
    try (var client = Server.clientOf(address).build()) {
      var out = new PrintStream(printed, true, UTF_8);
      var engine = new DecisionEngine(client, folder.resolve("pending"), out);
      return score == null
          ? engine.catchUp()
          : engine.decide(
              Files.writeString(folder.resolve("a"), APPLICATION.formatted(model, score)));
    }
  }

  private List<Path> kept() throws Exception {
    try (var files = Files.list(folder.resolve("pending"))) {
      return files.toList();
    }
  }

  @Test
  void printsTheReasons() throws Exception {
    assertTrue(run(Server.shared().address, "0.25"));
    assertEquals(REASONS, printed.toString(UTF_8));
    assertEquals(List.of(), kept());
  }

  @Test
  void fetchesTheReasonsOnceTheSidecarIsUp() throws Exception {
    assertFalse(run("unix://" + folder.resolve("down.sock"), "0.25"));
    assertTrue(printed.toString(UTF_8).contains("when the sidecar is up"));
    assertTrue(run(Server.shared().address, null));
    assertEquals(REASONS, printed.toString(UTF_8));
    assertEquals(List.of(), kept());
  }

  @Test
  void printsNoPlaceholderWording() throws Exception {
    model = "draft";
    assertFalse(run(Server.shared().address, "0.25"));
    assertEquals(
        "A-1: reasons pending: the wording is a placeholder, not fit to mail\n",
        printed.toString(UTF_8));
    assertEquals(1, kept().size());
  }

  @Test
  void sendsTheCutoffAndTheDigest() throws Exception {
    assertTrue(run(Server.shared().address, "0.25, \"cutoff\": 0.25"));
    assertEquals("A-1: approved\n", printed.toString(UTF_8));
    assertFalse(run(Server.shared().address, "0.25, \"digest\": \"another\""));
    assertTrue(printed.toString(UTF_8).contains("pinned wording"));
  }

  @Test
  void refusesAFieldThatItWouldIgnore() {
    String misspelt = "null, \"raw_score\": 0";
    assertThrows(IllegalArgumentException.class, () -> run(Server.shared().address, misspelt));
  }

  @Test
  void keepsAnApplicationWhoseScoreIsDisputed() throws Exception {
    assertFalse(run(Server.shared().address, "0"));
    assertFalse(run(Server.shared().address, null));
    assertTrue(printed.toString(UTF_8).contains("the model that scored it"));
    assertEquals(APPLICATION.formatted(model, "0"), Files.readString(kept().get(0)));
  }
}
