package example;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.grpc.Status;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.junit.jupiter.api.Test;
import triad.client.Applicant;
import triad.client.Explainer;
import triad.client.TriadException;
import triad.client.TriadJson;
import triad.v1.ErrorReason;
import triad.v1.ExplainResponse;
import triad.v1.Notice;

/** How to test an engine with no server. README.md quotes this file. */
class OfflineTest {
  // The engine takes an Explainer. In production, pass it the TriadClient.
  static String letter(Explainer sidecar) {
    try {
      var answer = sidecar.explain("loans", Applicant.of(Map.of("debt", 0.5)), 1.25, "digest");
      var why = answer.getExplanation();
      return why.getNotice() == Notice.NOTICE_READY ? why.getReasons(0).getCode() : "review";
    } catch (TriadException failure) {
      return failure instanceof TriadException.Unavailable ? "ask later" : "review";
    }
  }

  static Explainer failing(Status status, ErrorReason reason) {
    return request -> {
      throw TriadException.of(status, reason, Map.of());
    };
  }

  @Test
  void everyOutcome() {
    var answer = ExplainResponse.newBuilder();
    answer.getExplanationBuilder().addReasonsBuilder().setCode("DEBT");
    assertEquals("review", letter(request -> answer.build())); // It has no notice yet.
    answer.getExplanationBuilder().setNotice(Notice.NOTICE_READY);
    assertEquals("DEBT", letter(request -> answer.build()));
    String held = "{\"explanation\": {\"notice\": \"NOTICE_HOLD\"}}";
    assertEquals("review", letter(request -> TriadJson.readResponse(held)));
    var none = ErrorReason.ERROR_REASON_UNSPECIFIED;
    assertEquals("ask later", letter(failing(Status.UNAVAILABLE, none)));
    assertEquals("ask later", letter(failing(Status.DEADLINE_EXCEEDED, none)));
    var mismatch = ErrorReason.ERROR_REASON_SCORE_MISMATCH;
    assertEquals("review", letter(failing(Status.FAILED_PRECONDITION, mismatch)));
  }

  @Test
  void theReadmeQuotesThisFile() throws Exception {
    String section = Files.readString(Path.of("README.md")).split("## Test your engine")[1];
    String recipe = section.split("```(java)?\n")[1];
    String source = Files.readString(Path.of("src/test/java/example/OfflineTest.java"));
    assertTrue(source.replaceAll("(?m)^  ", "").contains(recipe));
  }
}
