package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import tools.jackson.databind.json.JsonMapper;
import triad.v1.ErrorReason;
import triad.v1.ExplainResponse;

/** Applicants made from an engine's own objects, which hold more than the model's features. */
class ObjectsTest {
  private enum Job {
    café
  }

  private enum Name {
    debt,
    année,
    職業
  }

  private record Address(String street) {}

  private record Application(
      Object debt, int année, Job 職業, LocalDate applied, Address home, List<String> notes) {}

  private static Applicant withDebt(Object debt) {
    var home = new Address("1 High St");
    return Applicant.of(new Application(debt, 1000, Job.café, LocalDate.EPOCH, home, List.of()));
  }

  private static Stream<Object> trees(String json) throws Exception {
    return Stream.of(new ObjectMapper().readTree(json), new JsonMapper().readTree(json));
  }

  private static ExplainResponse explain(TriadClient client, Applicant applicant) {
    return client.explain(applicant.request().setModel("loans").build());
  }

  private static Batch explainBatch(TriadClient client, List<Applicant> rows) {
    return client.explainBatch(Batch.request(rows).setModel("loans").build());
  }

  @Test
  void fieldsThatTheModelDoesNotUseAreIgnored() throws Exception {
    String json =
        """
        {"debt": 0.5, "année": 1000, "職業": "café", "home": {"lines": ["a"]}, "tags": [1]}""";
    var others =
        Stream.of(
            withDebt(new BigDecimal("0.5")),
            withDebt(Optional.of(new ObjectMapper().readTree("0.5"))),
            Applicant.of(Map.of(Name.debt, 0.5, Name.année, 1000, Name.職業, Job.café)));
    var rows = Stream.concat(others, trees(json).map(Applicant::of)).toList();
    var declined = Cases.named("declined").expect();
    try (var client = Server.shared().client()) {
      Batch batch = explainBatch(client, rows);
      for (int row = 0; row < 5; row++) {
        declined.check(explain(client, rows.get(row)));
        declined.check(batch.response().getModel(), batch.explanation(row));
      }
      Cases.named("null is missing").expect().check(explain(client, withDebt(null)));
    }
  }

  @Test
  void aTreeHoldsWhatTheBuilderWould() throws Exception {
    String json =
        """
        {"null": null, "zero": 0, "flag": false, "text": "1", "code": 9007199254740993,
         "exact": 0.10000000000000002}""";
    var built = Applicant.builder().missing("null").set("zero", 0).set("flag", false);
    built.set("text", "1").set("code", "9007199254740993").set("exact", Math.nextUp(0.1));
    trees(json).forEach(tree -> assertEquals(built.build().features, Applicant.of(tree).features));
    var held = new ObjectMapper().createObjectNode().putPOJO("job", Job.café);
    assertEquals(Applicant.of(Map.of("job", "café")).features, Applicant.of(held).features);
    trees("[1]").forEach(t -> assertThrows(IllegalArgumentException.class, () -> Applicant.of(t)));
  }

  @Test
  void aFeatureThatCannotBeScoredFailsThatApplicantAlone() throws Exception {
    var absent = Stream.of(new ObjectMapper().missingNode(), new JsonMapper().missingNode());
    var odd = Stream.of(List.of("secret"), new Address("secret"), LocalDate.EPOCH);
    try (var client = Server.shared().client()) {
      for (Object value : Stream.of(absent, odd, trees("{}")).flatMap(all -> all).toList()) {
        Batch batch = explainBatch(client, List.of(withDebt(value), withDebt(0.5)));
        Cases.named("declined").expect().check(batch.response().getModel(), batch.explanation(1));
        var alone = assertThrows(TriadException.class, () -> explain(client, withDebt(value)));
        for (TriadException error : List.of(alone, batch.error(0).orElseThrow())) {
          assertEquals(ErrorReason.ERROR_REASON_FEATURE_INVALID, error.reason());
          assertEquals(Map.of("feature", "debt"), error.metadata());
          assertFalse(error.getMessage().contains("secret"));
        }
      }
    }
  }

  @Test
  void aBatchDoesNotPassOffAnOmissionAsMissing() throws Exception {
    Applicant lacking = Cases.named("omitted is not missing").applicant();
    try (var client = Server.shared().client()) {
      for (var rows : List.of(List.of(lacking, withDebt(1)), List.of(withDebt(1), lacking))) {
        var error =
            assertThrows(TriadException.InvalidInput.class, () -> explainBatch(client, rows));
        assertEquals(ErrorReason.ERROR_REASON_FEATURE_OMITTED, error.reason());
        assertEquals("debt", error.metadata().get("feature"));
      }
    }
  }
}
