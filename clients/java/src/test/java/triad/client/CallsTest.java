package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static triad.client.Cases.declined;
import static triad.client.Cases.failureOf;
import static triad.client.Server.clientOf;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ClientStreamTracer;
import io.grpc.Context;
import io.grpc.Deadline;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status.Code;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import triad.v1.BatchExplainRequest;
import triad.v1.ErrorReason;
import triad.v1.Feature;
import triad.v1.ListTermsRequest;
import triad.v1.ModelRef;
import triad.v1.Term;
import triad.v1.TriadServiceGrpc;

/** Metadata, deadlines, retries, concurrency and closing. */
class CallsTest {
  /** Records each call's deadline, and how each attempt ended. */
  private static final class Attempts extends ClientStreamTracer.Factory
      implements ClientInterceptor {
    final List<Code> codes = new CopyOnWriteArrayList<>();
    final List<Deadline> deadlines = new CopyOnWriteArrayList<>();

    @Override
    public <Q, R> ClientCall<Q, R> interceptCall(
        MethodDescriptor<Q, R> method, CallOptions options, Channel next) {
      deadlines.add(options.getDeadline());
      return next.newCall(method, options.withStreamTracerFactory(this));
    }

    @Override
    public ClientStreamTracer newClientStreamTracer(
        ClientStreamTracer.StreamInfo info, Metadata headers) {
      return new ClientStreamTracer() {
        @Override
        public void streamClosed(io.grpc.Status status) {
          codes.add(status.getCode());
        }
      };
    }
  }

  private static BatchExplainRequest batchOf(int rows) {
    var applicants = Collections.nCopies(rows, Cases.named("declined").applicant());
    return Batch.request(applicants).setModel("loans").setRequestId("batch").build();
  }

  @Test
  void describesModels() throws Exception {
    try (var client = Server.shared().client()) {
      var models = client.listModels().getModelsList().stream().map(ModelRef::getName);
      assertEquals(
          List.of("broken", "draft", "loans", "no_cutoff", "ratio", "unbalanced", "unrecorded"),
          models.toList());
      var names = List.of("debt", "année", "職業");
      var features = client.getModel("loans").getModel().getFeaturesList();
      assertEquals(names, features.stream().map(Feature::getName).toList());
      assertEquals(names, client.listTerms("loans").stream().map(Term::getName).toList());
    }
  }

  @Test
  void checksTheEnginesScoreAndDigest() throws Exception {
    try (var client = Server.shared().client()) {
      String digest = client.getModel("loans").getModel().getRef().getModelDigest();
      Applicant applicant = Cases.named("declined").applicant();
      assertEquals(
          3, client.explain("loans", applicant, 1.25, digest).getExplanation().getReasonsCount());
      assertThrows(
          TriadException.Mismatch.class, () -> client.explain("loans", applicant, 0, digest));
      assertThrows(
          TriadException.Mismatch.class, () -> client.explain("loans", applicant, 1.25, "0"));
    }
  }

  @Test
  void aClientsDigestPinsEveryCallWithoutItsOwn() throws Exception {
    ModelRef loans, draft;
    try (var plain = Server.shared().client()) {
      loans = plain.getModel("loans").getModel().getRef();
      draft = plain.getModel("draft").getModel().getRef();
    }
    String address = Server.shared().address;
    try (var client = Server.clientOf(address).expectedDigest("no version's digest").build();
        var pinned = Server.clientOf(address).expectedDigest(draft.getDigest()).build();
        var stream = client.openStream()) {
      String own = loans.getDigest();
      var current = Map.of("model", "loans", "digest", own, "model_digest", loans.getModelDigest());
      for (TriadException failure :
          List.of(
              Cases.failureOf(client.explainAsync(declined(""))),
              Cases.failureOf(client.whatWouldChangeAsync(declined(""))),
              Cases.failureOf(stream.send(declined(""))),
              Cases.failureOf(client.explainBatchAsync(batchOf(1))),
              assertThrows(TriadException.class, () -> client.getModel("loans")),
              assertThrows(TriadException.class, () -> client.listTerms("loans")))) {
        assertEquals(current, failure.metadata());
      }
      var request = declined("").toBuilder().setExpectedDigest(own).build();
      assertEquals(loans, client.explain(request).getModel());
      assertEquals(loans, stream.send(request).join().getModel());
      var terms = ListTermsRequest.newBuilder().setModel("loans").setExpectedDigest(own);
      assertEquals(3, client.listTerms(terms.build()).size());
      assertEquals(draft, pinned.getModel("").getModel().getRef());
      assertEquals(7, client.listModels().getModelsCount());
    }
  }

  @Test
  void aCallHasADeadlineByDefault() throws Exception {
    var attempts = new Attempts();
    try (var client = TriadClient.builder(Server.shared().address).intercept(attempts).build()) {
      client.explainAsync(declined("")).cancel(true);
      assertTrue(attempts.deadlines.get(0).timeRemaining(TimeUnit.MILLISECONDS) <= 5000);
    }
  }

  @Test
  void aFrozenServerMeetsTheDeadline() throws Throwable {
    Duration brief = Duration.ofMillis(200);
    var builder = TriadClient.builder(Server.shared().address).deadline(brief).batchDeadline(brief);
    try (var client = builder.build()) {
      Server.shared()
          .whileFrozen(
              () -> {
                try (var stream = client.openStream()) {
                  List.of(
                          assertThrows(TriadException.Unavailable.class, client::listModels),
                          failureOf(client.explainAsync(declined(""))),
                          failureOf(client.explainBatchAsync(batchOf(1))),
                          failureOf(stream.send(declined(""))),
                          failureOf(stream.send(declined(""))))
                      .forEach(failure -> assertEquals(Code.DEADLINE_EXCEEDED, failure.code()));
                }
              });
    }
  }

  @Test
  void cancellingTheFutureCancelsTheCall() throws Throwable {
    var attempts = new Attempts();
    try (var client = clientOf(Server.shared().address).intercept(attempts).build()) {
      client.listModels();
      Server.shared().whileFrozen(() -> client.explainAsync(declined("")).cancel(true));
      Server.waitUntil(() -> attempts.codes.equals(List.of(Code.OK, Code.CANCELLED)));
    }
  }

  @Test
  void aCallThatTheServersGrpcDropsIsOverload() throws Throwable {
    try (var server = new Server("--max-waiting", "1");
        var client = server.client()) {
      client.listModels();
      var calls = new ArrayList<CompletableFuture<?>>();
      server.whileFrozen(
          () -> IntStream.range(0, 200).forEach(i -> calls.add(client.explainAsync(declined("")))));
      var dropped =
          calls.stream().filter(call -> call.handle((reply, error) -> error != null).join());
      assertEquals(
          List.of(ErrorReason.ERROR_REASON_OVERLOADED),
          dropped.map(call -> failureOf(call).reason()).distinct().toList());

      var context = Context.current().withCancellation();
      context.close();
      context.run(
          () ->
              assertEquals(
                  Code.CANCELLED, assertThrows(TriadException.class, client::listModels).code()));
      Thread.currentThread().interrupt();
      assertEquals(Code.CANCELLED, assertThrows(TriadException.class, client::listModels).code());
      assertTrue(Thread.interrupted());
    }
  }

  @Test
  void aDrainingServersCallsAreRetriedOnAnother() throws Exception {
    var attempts = new Attempts();
    try (var draining = new Server("--shutdown-grace", "600")) {
      // A reply that is never read keeps the server in its drain, where it refuses new calls.
      var holder =
          NettyChannelBuilder.forTarget(draining.address)
              .usePlaintext()
              .flowControlWindow(65535)
              .build();
      var held = holder.newCall(TriadServiceGrpc.getBatchExplainMethod(), CallOptions.DEFAULT);
      held.start(new ClientCall.Listener<>() {}, new Metadata());
      held.sendMessage(batchOf(2000));
      held.halfClose();
      Server.waitUntil(() -> !draining.logged("\"batch\"").isEmpty());
      draining.signal("TERM");
      Server.waitUntil(() -> !draining.logged("stopping").isEmpty());

      try (var client = clientOf(draining.address).intercept(attempts).build()) {
        Server.waitUntil(
            () -> client.explainAsync(declined("")).handle((r, e) -> e != null).join());
        attempts.codes.clear();
        var failure = failureOf(client.explainAsync(declined("")));
        assertEquals(ErrorReason.ERROR_REASON_SHUTTING_DOWN, failure.reason());
        assertEquals(Collections.nCopies(5, Code.UNAVAILABLE), attempts.codes);
      }
      attempts.codes.clear();
      var both = clientOf(draining.address, Server.shared().address).intercept(attempts);
      try (var client = both.build()) {
        Server.waitUntil(
            () -> {
              assertEquals(1.25, client.explain(declined("")).getExplanation().getRawScore());
              return attempts.codes.contains(Code.UNAVAILABLE);
            });
      }
      holder.shutdownNow();
    }
  }

  @Test
  void aRefusalIsNotRetried() throws Exception {
    var attempts = new Attempts();
    try (var client = clientOf(Server.shared().address).intercept(attempts).build()) {
      assertThrows(TriadException.class, () -> client.getModel("absent"));
      assertEquals(List.of(Code.NOT_FOUND), attempts.codes);
    }
  }

  @Test
  void threadsShareAClientAndAStream() throws Exception {
    var cases = Cases.ALL.applicants().stream().filter(each -> each.expect() != null).toList();
    var pool = Executors.newFixedThreadPool(16);
    try (var client = Server.shared().client();
        var stream = client.openStream()) {
      var loans = client.getModel("loans").getModel().getRef();
      var tasks =
          IntStream.range(0, 400)
              .<Callable<Void>>mapToObj(
                  at ->
                      () -> {
                        var each = cases.get(at % cases.size());
                        var request = each.toRequest(loans);
                        each.expect().check(client.explain(request));
                        each.expect().check(stream.send(request).join());
                        return null;
                      });
      for (var task : pool.invokeAll(tasks.toList())) {
        task.get();
      }
    } finally {
      pool.shutdown();
    }
  }

  @Test
  void closeFinishesWhatWasStartedAndRefusesTheRest() throws Exception {
    var client = Server.shared().client();
    var started = client.explainBatchAsync(batchOf(500));
    client.close();
    assertEquals(500, started.join().size());
    assertFalse(started.join().error(499).isPresent());
    assertEquals(Code.UNAVAILABLE, failureOf(client.explainAsync(declined(""))).code());
    client.close();
  }
}
