package example;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.google.gson.reflect.TypeToken;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.api.io.TempDir;
import triad.client.Explainer;
import triad.client.Server;
import triad.client.TriadClient;
import triad.client.TriadJson;

/** Replays tests/conformance/engines.json, whose README gives the format. */
class DecisionEngineTest {
  private record Step(
      String sidecar,
      JsonObject application,
      double cutoff,
      List<String> edit,
      boolean refused,
      List<String> prints,
      List<String> purposes,
      int pending) {}

  @TestFactory
  Stream<DynamicTest> stories(@TempDir Path scratch) throws Exception {
    String json = Files.readString(Path.of("../../tests/conformance/engines.json"));
    var stories = new Gson().fromJson(json, new TypeToken<Map<String, List<Step>>>() {});
    return DynamicTest.stream(
        stories.keySet().stream(),
        name -> name,
        name -> replay(stories.get(name), Files.createTempDirectory(scratch, "")));
  }

  private static void replay(List<Step> steps, Path folder) throws Exception {
    var history = new StringBuilder();
    for (Step step : steps) {
      history.append(take(step, folder));
    }
    var printed = history.toString().lines().filter(line -> line.contains(": letter "));
    var stored = new ArrayList<String>();
    for (Path letter : files(folder.resolve("letters"))) {
      stored.add(TriadJson.readResponse(Files.readString(letter)).getDecisionId());
    }
    assertEquals(
        printed.map(line -> line.replaceAll(".* ", "")).sorted().toList(),
        stored.stream().sorted().toList());
  }

  /** Takes one step, checks it, and returns what the engine printed. */
  private static String take(Step step, Path folder) throws Exception {
    var out = new ByteArrayOutputStream();
    var purposes = new ArrayList<String>();
    try (TriadClient client = clientFor(step, folder)) {
      Explainer sidecar =
          request -> {
            purposes.add(request.getPurpose().name());
            var answer = client.explain(request).toBuilder();
            if ("older".equals(step.sidecar)) {
              answer.getExplanationBuilder().clearNotice();
            }
            return answer.build();
          };
      var engine = new DecisionEngine(sidecar, folder, new PrintStream(out, true, UTF_8));
      if (step.edit != null) {
        Path kept = files(folder.resolve("pending")).get(0);
        Files.writeString(kept, Files.readString(kept).replace(step.edit.get(0), step.edit.get(1)));
      }
      if (step.application == null) {
        assertTrue(engine.catchUp());
      } else {
        Path file = Files.writeString(folder.resolve("a.json"), step.application.toString());
        if (step.refused) {
          assertThrows(IllegalArgumentException.class, () -> engine.decide(step.cutoff, file));
        } else {
          engine.decide(step.cutoff, file);
        }
      }
    }
    String printed = out.toString(UTF_8);
    assertEquals(step.prints, printed.replaceAll(" [0-9a-f]{32}| \\(.*\\)", "").lines().toList());
    assertEquals(step.purposes, purposes);
    assertEquals(step.pending, files(folder.resolve("pending")).size());
    return printed;
  }

  private static TriadClient clientFor(Step step, Path folder) throws Exception {
    if ("down".equals(step.sidecar)) {
      var nobody = Server.clientOf("unix://" + folder.resolve("down.sock"));
      return nobody.deadline(Duration.ofMillis(100)).build();
    }
    return Server.clientOf(Server.shared().address).build();
  }

  private static List<Path> files(Path folder) throws Exception {
    try (var files = Files.list(folder)) {
      return files.toList();
    }
  }
}
