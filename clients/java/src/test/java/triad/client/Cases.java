package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import triad.v1.ExplainRequest;
import triad.v1.ExplainResponse;
import triad.v1.Explanation;
import triad.v1.ModelRef;
import triad.v1.Purpose;

/** tests/conformance/cases.json, whose README gives the format. */
record Cases(
    List<Case> applicants,
    List<BatchCase> batches,
    List<Search> searches,
    Map<String, Scenario> scenarios) {
  static final Cases ALL = read();

  record Case(String name, JsonObject request, Expected expect, Failure error) {
    Applicant applicant() {
      var features = new HashMap<String, Object>();
      for (var entry : request.getAsJsonObject("features").entrySet()) {
        Object value = new Gson().fromJson(entry.getValue(), Object.class);
        features.put(
            entry.getKey(),
            value instanceof Map<?, ?> odd ? Double.valueOf((String) odd.get("double")) : value);
      }
      return Applicant.of(features);
    }

    ExplainRequest toRequest(ModelRef loans) {
      var built = applicant().request().setRequestId(name);
      request
          .asMap()
          .forEach(
              (field, value) -> {
                switch (field) {
                  case "model" -> built.setModel(value.getAsString());
                  case "max_reasons" -> built.setMaxReasons(value.getAsInt());
                  case "expected_raw_score" -> built.setExpectedRawScore(value.getAsDouble());
                  case "expected_model_digest" ->
                      built.setExpectedModelDigest(
                          value.getAsString().replace("$MODEL_DIGEST", loans.getModelDigest()));
                  case "expected_digest" ->
                      built.setExpectedDigest(
                          value.getAsString().replace("$DIGEST", loans.getDigest()));
                  case "cutoff" -> built.setCutoff(value.getAsDouble());
                  case "policy_codes" ->
                      value
                          .getAsJsonArray()
                          .forEach(code -> built.addPolicyCodes(code.getAsString()));
                  case "expected_declined" -> built.setExpectedDeclined(value.getAsBoolean());
                  case "purpose" -> built.setPurpose(Purpose.valueOf(value.getAsString()));
                  default -> assertEquals("features", field);
                }
              });
      return built.build();
    }
  }

  record Totals(double information, double density, double missingness) {}

  record Reason(
      String code,
      String text,
      double gap,
      String group,
      String subtype,
      String direction,
      Integer training_rows,
      Boolean helps_alone) {
    Reason(triad.v1.Reason r) {
      this(
          r.getCode(),
          r.getText(),
          r.getGap(),
          r.getGroup().name(),
          r.getSubtype().name(),
          r.getDirection().name(),
          r.hasTrainingRows() ? r.getTrainingRows() : null,
          r.hasHelpsAlone() ? r.getHelpsAlone() : null);
    }
  }

  record Expected(
      double raw_score,
      Totals totals,
      List<String> missing,
      List<String> oov,
      Boolean declined,
      String notice,
      List<String> cautions,
      boolean unseen_missing,
      boolean placeholder,
      List<Reason> reasons) {
    void check(ExplainResponse answer) {
      assertEquals(32, answer.getDecisionId().length());
      check(answer.getModel(), answer.getExplanation());
    }

    void check(ModelRef model, Explanation actual) {
      assertEquals(placeholder, model.getPlaceholder());
      assertEquals(declined, actual.hasDeclined() ? actual.getDeclined() : null);
      assertEquals(notice, actual.getNotice().name());
      assertEquals(cautions, actual.getCautionsList().stream().map(Enum::name).toList());
      assertEquals(unseen_missing, actual.getUnseenMissing());
      assertEquals(raw_score, actual.getRawScore(), 0);
      assertEquals(totals.information, actual.getTotals().getInformation(), 0);
      assertEquals(totals.density, actual.getTotals().getDensity(), 0);
      assertEquals(totals.missingness, actual.getTotals().getMissingness(), 0);
      assertEquals(reasons, actual.getReasonsList().stream().map(Reason::new).toList());
    }
  }

  record Failure(int code, String reason, Map<String, String> metadata) {
    void check(TriadException actual) {
      assertEquals(code, actual.code().value());
      assertEquals(reason, actual.reason().name());
      metadata.forEach((key, value) -> assertEquals(value, actual.metadata().get(key)));
      Class<?> kind =
          switch (reason.replace("ERROR_REASON_", "")) {
            case "DIGEST_MISMATCH", "SCORE_MISMATCH", "DECISION_MISMATCH" ->
                TriadException.Mismatch.class;
            case "OVERLOADED", "SHUTTING_DOWN", "RECORD_FAILED" -> TriadException.Unavailable.class;
            case "MODEL_NOT_FOUND", "RECONCILIATION_FAILED", "INTERNAL" -> TriadException.class;
            default -> TriadException.InvalidInput.class;
          };
      assertEquals(kind, actual.getClass());
    }
  }

  record BatchCase(String name, List<String> rows, int repeat, Failure error) {}

  record Search(
      String name,
      String applicant,
      Double cutoff,
      List<JsonObject> levers,
      JsonObject expect,
      Failure error) {}

  record Scenario(String[] flags, String applicant, Failure error) {}

  static Case named(String name) {
    return ALL.applicants.stream().filter(each -> each.name.equals(name)).findAny().orElseThrow();
  }

  /** An applicant whose raw score is 1.25. */
  static ExplainRequest declined(String id) {
    return named("declined").toRequest(ModelRef.getDefaultInstance()).toBuilder()
        .setRequestId(id)
        .build();
  }

  static TriadException failureOf(CompletableFuture<?> future) {
    Throwable cause = assertThrows(CompletionException.class, future::join).getCause();
    return assertInstanceOf(TriadException.class, cause);
  }

  private static Cases read() {
    try {
      String json = Files.readString(Server.ROOT.resolve("tests/conformance/cases.json"));
      return new Gson().fromJson(json, Cases.class);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
