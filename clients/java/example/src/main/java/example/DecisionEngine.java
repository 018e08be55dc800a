package example;

import com.google.gson.JsonPrimitive;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import triad.client.Explainer;
import triad.client.TriadClient;
import triad.client.TriadException;
import triad.client.TriadJson;
import triad.v1.ExplainRequest;
import triad.v1.ExplainResponse;
import triad.v1.Explanation;
import triad.v1.Purpose;

/**
 * A small decision engine. It decides on scored applications, and asks the sidecar about every one,
 * approvals too, so that the record and the drift alerts see all applicants.
 *
 * <p>The decision never waits on the sidecar. An application is stored first, with its cutoff and
 * decision, and stays stored until its letter is ready or none is due. docs/clients.md has more.
 */
public final class DecisionEngine {
  private final Explainer sidecar;
  private final PrintStream out;

  // Two folders stand in for the engine's database.
  private final Path pending;
  private final Path letters;

  DecisionEngine(Explainer sidecar, Path folder, PrintStream out) throws IOException {
    this.sidecar = sidecar;
    this.out = out;
    this.pending = Files.createDirectories(folder.resolve("pending"));
    this.letters = Files.createDirectories(folder.resolve("letters"));
  }

  /** Exits 0 when nothing is pending, 1 when something is, and 2 for a mistake. */
  public static void main(String[] args) {
    if (args.length != 2 && args.length < 4) {
      System.err.println("usage: DecisionEngine ADDRESS FOLDER [CUTOFF APPLICATION.json...]");
      System.exit(2);
    }
    int status;
    try (TriadClient sidecar = TriadClient.builder(args[0]).build()) {
      var engine = new DecisionEngine(sidecar, Path.of(args[1]), System.out);
      boolean succeeded =
          args.length == 2
              ? engine.catchUp()
              : tryEach(
                  Arrays.stream(args).skip(3).map(Path::of).toList(),
                  file -> engine.decide(Double.parseDouble(args[2]), file));
      status = succeeded ? Math.min(engine.pendingFiles().size(), 1) : 2;
    } catch (IOException | RuntimeException mistake) {
      System.err.println(mistake);
      status = 2;
    }
    System.exit(status);
  }

  /** Declines an application if a policy rule fired, or if its score is above the cutoff. */
  void decide(double cutoff, Path application) throws IOException {
    var request = TriadJson.readRequest(Files.readString(application)).toBuilder();
    if (!request.hasCutoff()) { // A pricing tier may have a cutoff of its own.
      request.setCutoff(cutoff);
    }
    if (request.getRequestId().isEmpty()
        || !request.hasExpectedRawScore()
        || !Double.isFinite(request.getExpectedRawScore())
        || !Double.isFinite(request.getCutoff())
        || request.getPurpose() != Purpose.PURPOSE_UNSPECIFIED) {
      throw new IllegalArgumentException(
          "an application needs a requestId, a finite expectedRawScore and cutoff, and no purpose");
    }
    boolean declined =
        request.getPolicyCodesCount() > 0 || request.getExpectedRawScore() > request.getCutoff();
    ExplainRequest decided = request.setExpectedDeclined(declined).build();
    Path file = pending.resolve(UUID.randomUUID() + ".json");
    write(file, TriadJson.write(decided));
    print(decided, declined ? "declined" : "approved");
    settle(file);
  }

  /**
   * Asks again about every pending application, with the cutoff that decided it. Returns whether
   * every file could be read and written.
   */
  boolean catchUp() throws IOException {
    return tryEach(pendingFiles(), this::settle);
  }

  /** Asks about a pending application, and deletes it once its letter is stored or none is due. */
  private void settle(Path file) throws IOException {
    ExplainRequest request = TriadJson.readRequest(Files.readString(file));
    ExplainResponse answer;
    try {
      answer = sidecar.explain(request);
    } catch (TriadException.Unavailable outage) {
      print(request, "pending: ask again when the sidecar can answer");
      return;
    } catch (TriadException failure) {
      String cause = failure.reason() + " (" + failure.getMessage() + ")";
      print(request, "pending: a person must look: " + cause);
      return;
    }
    Explanation why = answer.getExplanation();
    switch (why.getNotice()) {
      case NOTICE_READY -> {
        // The stored answer has the decision id, which finds the letter's proof in the record.
        write(letters.resolve(file.getFileName()), TriadJson.write(answer));
        print(request, "letter " + answer.getDecisionId());
        why.getReasonsList().forEach(r -> out.printf("  %s: %s%n", r.getCode(), r.getText()));
        Files.delete(file);
      }
      case NOTICE_NOT_DUE -> Files.delete(file);
      default -> { // This includes an older server, which sends no notice.
        var causes = new StringBuilder(why.getNotice().name());
        why.getCautionsList().forEach(caution -> causes.append(" ").append(caution));
        print(request, "pending: a person must look: " + causes);
        // The sidecar has now counted this applicant toward drift, and must not count them again.
        write(file, TriadJson.write(request.toBuilder().setPurpose(Purpose.PURPOSE_RETRY).build()));
      }
    }
  }

  private List<Path> pendingFiles() throws IOException {
    try (var files = Files.list(pending)) {
      return files.filter(file -> file.toString().endsWith(".json")).sorted().toList();
    }
  }

  private void print(ExplainRequest request, String outcome) {
    out.printf("%s: %s%n", new JsonPrimitive(request.getRequestId()), outcome);
  }

  /** Stores a file that only its owner can read, and that is never seen half written. */
  private static void write(Path file, String content) throws IOException {
    Path draft = Files.createTempFile(file.getParent(), "draft-", "");
    Files.writeString(draft, content, StandardOpenOption.SYNC);
    Files.move(draft, file, StandardCopyOption.ATOMIC_MOVE);
  }

  private interface FileAction {
    void run(Path file) throws IOException;
  }

  /** Runs the action on each file, so that one bad file delays no other applicant's letter. */
  private static boolean tryEach(List<Path> files, FileAction action) {
    boolean succeeded = true;
    for (Path file : files) {
      try {
        action.run(file);
      } catch (IOException | IllegalArgumentException mistake) {
        System.err.println(file + ": " + mistake);
        succeeded = false;
      }
    }
    return succeeded;
  }
}
