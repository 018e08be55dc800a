package example;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.google.gson.JsonParseException;
import com.google.gson.ToNumberPolicy;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import triad.client.Applicant;
import triad.client.Explainer;
import triad.client.TriadClient;
import triad.client.TriadException;
import triad.v1.ErrorReason;
import triad.v1.ExplainRequest;
import triad.v1.ExplainResponse;
import triad.v1.Explanation;
import triad.v1.ReasonStatus;

/**
 * Prints an application's adverse-action reasons. When the sidecar cannot give them, it never
 * guesses: it keeps the inputs, the score and the digests, and a later run fetches the reasons.
 */
public final class DecisionEngine {
  private static final Gson JSON =
      new GsonBuilder().setObjectToNumberStrategy(ToNumberPolicy.BIG_DECIMAL).create();

  private static final List<String> FIELDS =
      List.of("id", "model", "features", "rawScore", "modelDigest", "digest", "cutoff");

  /**
   * The decision record is searched by the id. The score and modelDigest come from the engine's own
   * scorer, the digest pins the approved wording and policy, and the cutoff is a pricing tier's.
   * Numbers are boxed, so that absent is not 0.
   */
  private record Application(
      String id,
      String model,
      Map<String, Object> features,
      Double rawScore,
      String modelDigest,
      String digest,
      Double cutoff) {}

  private final Explainer triad;
  private final Path pending;
  private final PrintStream out;

  DecisionEngine(Explainer triad, Path pending, PrintStream out) throws IOException {
    this.triad = triad;
    this.pending = Files.createDirectories(pending);
    this.out = out;
  }

  /** Exits 0 when all is explained, 1 when reasons are still owed, and 2 for a mistake. */
  public static void main(String[] args) {
    if (args.length < 2 || args.length > 3) {
      System.err.println("usage: DecisionEngine ADDRESS PENDING_FOLDER [APPLICATION.json]");
      System.exit(2);
    }
    int status;
    try (TriadClient triad = TriadClient.builder(args[0]).build()) {
      var engine = new DecisionEngine(triad, Path.of(args[1]), System.out);
      status = (args.length == 3 ? engine.decide(Path.of(args[2])) : engine.catchUp()) ? 0 : 1;
    } catch (IOException | RuntimeException mistake) {
      System.err.println(mistake);
      status = 2;
    }
    System.exit(status);
  }

  /** Explains an application, or keeps it. Returns whether it was explained. */
  boolean decide(Path application) throws IOException {
    String json = Files.readString(application);
    if (explain(parse(json))) {
      return true;
    }
    // A temporary file is readable by its owner alone, and the move hides a half-written one.
    Path draft = Files.createTempFile(pending, "application", "");
    Files.writeString(draft, json, StandardOpenOption.SYNC);
    Files.move(draft, Path.of(draft + ".json"), StandardCopyOption.ATOMIC_MOVE);
    return false;
  }

  /** Asks again about every kept application. Returns whether none is left. */
  boolean catchUp() throws IOException {
    List<Path> kept;
    try (var files = Files.list(pending)) {
      kept = files.filter(file -> file.toString().endsWith(".json")).sorted().toList();
    }
    boolean all = true;
    for (Path file : kept) {
      if (explain(parse(Files.readString(file)))) {
        Files.delete(file);
      } else {
        all = false;
      }
    }
    return all;
  }

  private boolean explain(ExplainRequest request) {
    String id = request.getRequestId();
    ExplainResponse answer;
    try {
      answer = triad.explain(request);
    } catch (TriadException failure) {
      out.printf("%s: reasons pending: %s (%s)%n", id, remedy(failure), failure.getMessage());
      return false;
    }
    Explanation why = answer.getExplanation();
    if (why.hasDeclined() && !why.getDeclined()) {
      out.printf("%s: approved%n", id);
    } else if (answer.getModel().getPlaceholder()) {
      out.printf("%s: reasons pending: the wording is a placeholder, not fit to mail%n", id);
      return false;
    } else if (why.getReasonStatus() != ReasonStatus.REASON_STATUS_FOUND) {
      out.printf("%s: no reason can be given, so a person must review any decline%n", id);
    } else {
      out.printf("%s: %s%n", id, why.getDeclined() ? "declined" : "if declined, the reasons are");
      why.getReasonsList().forEach(r -> out.printf("  %s: %s%n", r.getCode(), r.getText()));
    }
    return true;
  }

  private static String remedy(TriadException failure) {
    if (failure.reason() == ErrorReason.ERROR_REASON_RECORD_FAILED) {
      return "ask again when the sidecar can write its decision record";
    } else if (failure instanceof TriadException.Unavailable) {
      return "ask again when the sidecar is up";
    } else if (failure instanceof TriadException.Mismatch) {
      return "ask again when the sidecar has the model that scored it, with any pinned wording";
    }
    return "a person must look at it";
  }

  private static ExplainRequest parse(String json) {
    Application application;
    try {
      JsonObject object = JSON.fromJson(json, JsonObject.class);
      // Ignoring a misspelt rawScore would skip the check of the score.
      boolean known = object != null && FIELDS.containsAll(object.keySet());
      application = known ? JSON.fromJson(json, Application.class) : null;
    } catch (JsonParseException unreadable) {
      // Gson's own message can quote an applicant's value.
      application = null;
    }
    if (application == null || application.id() == null || application.features() == null) {
      throw new IllegalArgumentException(
          "an application is JSON with id, features, and no fields but " + FIELDS);
    }
    var request = Applicant.of(application.features()).request().setRequestId(application.id());
    if (application.model() != null) {
      request.setModel(application.model());
    }
    if (application.rawScore() != null) {
      request.setExpectedRawScore(application.rawScore());
    }
    if (application.modelDigest() != null) {
      request.setExpectedModelDigest(application.modelDigest());
    }
    if (application.digest() != null) {
      request.setExpectedDigest(application.digest());
    }
    if (application.cutoff() != null) {
      request.setCutoff(application.cutoff());
    }
    return request.build();
  }
}
