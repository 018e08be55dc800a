package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;
import static triad.client.Cases.failureOf;

import com.google.protobuf.util.JsonFormat;
import io.grpc.Status;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;
import triad.client.Cases.Case;
import triad.v1.Counteroffer;
import triad.v1.ExplainResponse;
import triad.v1.FeatureColumn;
import triad.v1.FeatureExplanation;
import triad.v1.Lever;
import triad.v1.ModelRef;
import triad.v1.WhatWouldChangeResponse;

class ConformanceTest {
  private static TriadClient client;
  private static ModelRef loans;

  @BeforeAll
  static void connect() throws Exception {
    client = Server.shared().client();
    loans = client.getModel("loans").getModel().getRef();
  }

  @AfterAll
  static void disconnect() {
    client.close();
  }

  @TestFactory
  Stream<DynamicTest> alone() {
    return DynamicTest.stream(
        Cases.ALL.applicants().stream(),
        Case::name,
        each -> {
          var request = each.toRequest(loans);
          check(each, client.explainAsync(request));
          if (each.error() == null) {
            check(each, client.explain(request));
          } else {
            each.error().check(assertThrows(TriadException.class, () -> client.explain(request)));
          }
        });
  }

  @Test
  void inOneStream() throws Exception {
    List<Case> cases = Cases.ALL.applicants();
    var answers = new ArrayList<CompletableFuture<ExplainResponse>>();
    try (ExplainStream stream = client.openStream()) {
      for (Case each : cases) {
        answers.add(stream.send(each.toRequest(loans)));
      }
    }
    for (int at = 0; at < cases.size(); at++) {
      assertTrue(answers.get(at).isDone());
      check(cases.get(at), answers.get(at));
    }
  }

  @TestFactory
  Stream<DynamicTest> inBatches() {
    return Cases.ALL.batches().stream().map(each -> dynamicTest(each.name(), () -> replay(each)));
  }

  @TestFactory
  Stream<DynamicTest> searches() {
    return DynamicTest.stream(
        Cases.ALL.searches().stream(), Cases.Search::name, ConformanceTest::replay);
  }

  @TestFactory
  Stream<DynamicTest> searchesFailAsExplainDoes() {
    return DynamicTest.stream(
        Cases.ALL.applicants().stream()
            .filter(each -> each.error() != null && !each.request().has("max_reasons")),
        Case::name,
        each -> each.error().check(failureOf(client.whatWouldChangeAsync(each.toRequest(loans)))));
  }

  @Test
  void overloaded() throws Exception {
    var scenario = Cases.ALL.scenarios().get("overloaded");
    Case each = Cases.named(scenario.applicant());
    try (var server = new Server(scenario.flags());
        var own = server.client();
        var first = own.openStream()) {
      check(each, first.send(each.toRequest(loans)));
      try (var second = own.openStream()) {
        scenario.error().check(failureOf(second.send(each.toRequest(loans))));
      }
    }
  }

  @Test
  void shuttingDown() throws Exception {
    var scenario = Cases.ALL.scenarios().get("shutting_down");
    Case each = Cases.named(scenario.applicant());
    try (var server = new Server(scenario.flags());
        var own = server.client();
        var stream = own.openStream()) {
      check(each, stream.send(each.toRequest(loans)));
      server.stop();
      scenario.error().check(failureOf(stream.send(each.toRequest(loans))));
    }
  }

  @Test
  void restart() throws Exception {
    var scenario = Cases.ALL.scenarios().get("restart");
    Case each = Cases.named(scenario.applicant());
    var request = each.toRequest(loans);
    try (var server = new Server(scenario.flags());
        var own = server.client()) {
      check(each, own.explain(request));
      server.stop();
      assertEquals(Status.Code.UNAVAILABLE, failureOf(own.explainAsync(request)).code());
      try (var again = new Server("--listen", server.address)) {
        Server.waitUntil(() -> own.explainAsync(request).handle((r, e) -> e == null).join());
        check(each, own.explain(request));
        Server.waitUntil(() -> !again.logged(each.name()).isEmpty());
      }
    }
  }

  @Test
  void everyScenarioIsReplayed() {
    var names = Cases.ALL.scenarios().keySet().stream().sorted().toList();
    assertEquals(List.of("overloaded", "restart", "shutting_down"), names);
  }

  private static void replay(Cases.Search search) throws Exception {
    var request = Cases.named(search.applicant()).toRequest(loans).toBuilder();
    if (search.cutoff() != null) {
      request.setCutoff(search.cutoff());
    }
    var levers = new Lever[search.levers().size()];
    for (int at = 0; at < levers.length; at++) {
      var lever = Lever.newBuilder();
      JsonFormat.parser().merge(search.levers().get(at).toString(), lever);
      levers[at] = lever.build();
    }
    if (search.error() != null) {
      search.error().check(failureOf(client.whatWouldChangeAsync(request.build(), levers)));
      return;
    }
    WhatWouldChangeResponse response = client.whatWouldChange(request.build(), levers);
    assertEquals(search.applicant(), response.getRequestId());
    assertEquals(32, response.getDecisionId().length());
    var expected = Counteroffer.newBuilder();
    JsonFormat.parser().merge(search.expect().toString(), expected);
    var actual = response.getCounteroffer().toBuilder().clearProbability();
    actual.getPlansBuilderList().forEach(plan -> plan.clearProbability().clearShift());
    assertEquals(expected.build(), actual.build());
    var stored = WhatWouldChangeResponse.newBuilder();
    JsonFormat.parser().merge(TriadJson.write(response), stored);
    assertEquals(response, stored.build());
  }

  private static void replay(Cases.BatchCase batchCase) {
    List<Case> once = batchCase.rows().stream().map(Cases::named).toList();
    var rows =
        Collections.nCopies(batchCase.repeat(), once).stream().flatMap(List::stream).toList();
    var request = Batch.request(rows.stream().map(Case::applicant).toList());
    var first = rows.get(0).toRequest(loans);
    request
        .setModel(first.getModel())
        .setMaxReasons(first.getMaxReasons())
        .setPurpose(first.getPurpose())
        .setIncludeFeatures(true);
    if (first.hasCutoff()) {
      request.setCutoff(first.getCutoff());
    }
    if (first.hasExpectedDigest()) {
      request.setExpectedDigest(first.getExpectedDigest());
    }
    for (Case row : rows) {
      var alone = row.toRequest(loans);
      request.addRowIds(row.name()).addPolicyCodesBuilder().addAllCodes(alone.getPolicyCodesList());
      if (alone.hasExpectedRawScore()) {
        request.addExpectedRawScores(alone.getExpectedRawScore());
      }
      if (alone.hasExpectedDeclined()) {
        request.addExpectedDeclined(alone.getExpectedDeclined());
      }
    }
    if (batchCase.error() != null) {
      batchCase.error().check(failureOf(client.explainBatchAsync(request.build())));
      return;
    }
    Batch batch = client.explainBatch(request.build());
    assertEquals(rows.size(), batch.size());
    for (int at = 0; at < rows.size(); at++) {
      check(rows.get(at), batch, at);
    }
  }

  private static void check(Case each, Batch batch, int row) {
    assertEquals(each.error() != null, batch.error(row).isPresent());
    assertEquals(32, batch.decisionId(row).length());
    if (each.error() != null) {
      each.error().check(batch.error(row).orElseThrow());
      each.error().check(assertThrows(TriadException.class, () -> batch.explanation(row)));
      return;
    }
    each.expect().check(batch.response().getModel(), batch.explanation(row));
    assertEquals(each.expect().missing(), flagged(batch, column -> column.getMissing(row)));
    assertEquals(each.expect().oov(), flagged(batch, column -> column.getOov(row)));
  }

  private static void check(Case each, CompletableFuture<ExplainResponse> answer) {
    if (each.error() == null) {
      check(each, answer.join());
    } else {
      each.error().check(failureOf(answer));
    }
  }

  private static void check(Case each, ExplainResponse response) {
    assertEquals(each.name(), response.getRequestId());
    each.expect().check(response);
    assertEquals(each.expect().missing(), flagged(response, FeatureExplanation::getMissing));
    assertEquals(each.expect().oov(), flagged(response, FeatureExplanation::getOov));
  }

  private static List<String> flagged(Batch batch, Predicate<FeatureColumn> flag) {
    var columns = batch.response().getFeaturesList().stream();
    return columns.filter(flag).map(FeatureColumn::getName).toList();
  }

  private static List<String> flagged(ExplainResponse reply, Predicate<FeatureExplanation> flag) {
    var features = reply.getExplanation().getFeaturesList().stream();
    return features.filter(flag).map(FeatureExplanation::getName).toList();
  }
}
