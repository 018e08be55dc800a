package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.google.gson.JsonParser;
import com.google.protobuf.Value;
import java.time.LocalDate;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import triad.v1.ExplainRequest;
import triad.v1.ExplainResponse;
import triad.v1.Explanation;

class TriadJsonTest {
  private static ExplainRequest storeAndRead(ExplainRequest request) {
    return TriadJson.readRequest(TriadJson.write(request));
  }

  @Test
  void aStoredRequestIsProtoJson() {
    var features = Map.of("infinite", 1 / 0d, "date", LocalDate.EPOCH, "code", (1L << 53) + 1);
    var request = Applicant.of(features).request().setRequestId("a").setExpectedRawScore(0);
    request
        .getFeaturesBuilder()
        .putFields("nan", Value.newBuilder().setNumberValue(Double.NaN).build())
        .putFields("unset", Value.getDefaultInstance());
    String expected =
        """
        {"requestId": "a", "expectedRawScore": 0, "features":
         {"infinite": [], "date": [], "code": "9007199254740993", "nan": null, "unset": []}}""";
    assertEquals(
        JsonParser.parseString(expected), JsonParser.parseString(TriadJson.write(request.build())));
    assertEquals(
        Applicant.builder().missing("debt").build().request().setExpectedRawScore(0.5).build(),
        TriadJson.readRequest("{\"expected_raw_score\": \"0.5\", \"features\": {\"debt\": null}}"));
  }

  @Test
  void storedRequestsAndAnswersKeepTheirOutcomes() throws Exception {
    try (var client = Server.shared().client()) {
      var loans = client.getModel("loans").getModel().getRef();
      for (var each : Cases.ALL.applicants()) {
        var request = storeAndRead(each.toRequest(loans));
        if (each.error() == null) {
          var answer = client.explain(request);
          each.expect().check(answer);
          assertEquals(answer, TriadJson.readResponse(TriadJson.write(answer)));
        } else {
          each.error().check(assertThrows(TriadException.class, () -> client.explain(request)));
        }
      }
      var unscored = Cases.declined("").toBuilder().setExpectedRawScore(Double.NaN).build();
      assertThrows(TriadException.InvalidInput.class, () -> client.explain(storeAndRead(unscored)));
    }
  }

  @Test
  void storedDoublesKeepEveryBit() {
    new Random(0)
        .longs(2000)
        .mapToDouble(Double::longBitsToDouble)
        .filter(Double::isFinite)
        .forEach(
            number -> {
              var request = Applicant.of(Map.of("x", number)).request().setExpectedRawScore(number);
              assertEquals(request.build(), storeAndRead(request.build()));
              var explanation = Explanation.newBuilder().setRawScore(number);
              var answer = ExplainResponse.newBuilder().setExplanation(explanation).build();
              assertEquals(answer, TriadJson.readResponse(TriadJson.write(answer)));
            });
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "",
        "null",
        "{} {}",
        "{\"rawScore\": 1}",
        "{\"expectedRawScore\": \"\"}",
        "{\"expectedRawScore\": \"secret\"}",
        "{\"features\": [\"secret\"]}",
        "{\"features\": {\"job\": secret}}",
        "{\"features\": {\"job\": \"secret\""
      })
  void badJsonIsRefusedWithoutItsValues(String json) {
    var error = assertThrows(IllegalArgumentException.class, () -> TriadJson.readRequest(json));
    assertFalse(error.getMessage().contains("secret"));
    assertNull(error.getCause());
    assertThrows(IllegalArgumentException.class, () -> TriadJson.readResponse(json));
  }
}
