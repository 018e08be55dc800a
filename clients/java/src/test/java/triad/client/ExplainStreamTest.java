package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static triad.client.Cases.declined;
import static triad.client.Cases.failureOf;
import static triad.client.ExplainStream.WINDOW;

import io.grpc.Status;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import triad.v1.ExplainResponse;

class ExplainStreamTest {
  @Test
  void aSlowServerAndThenASlowCallbackHoldTheSender() throws Throwable {
    Server server = Server.shared();
    var ids = IntStream.range(0, 5 * WINDOW).mapToObj(at -> "held " + at).toList();
    var sent = new AtomicInteger();
    var callbackMayReturn = new CompletableFuture<Void>();
    List<CompletableFuture<ExplainResponse>> answers = new CopyOnWriteArrayList<>();
    try (var client = server.client();
        var stream = client.openStream()) {
      var sending =
          new FutureTask<Void>(
              () -> {
                for (String id : ids) {
                  answers.add(stream.send(declined(id)));
                  sent.incrementAndGet();
                }
                return null;
              });
      var sender = new Thread(sending);
      try {
        server.whileFrozen(
            () -> {
              sender.start();
              Server.waitUntil(
                  () -> sent.get() >= WINDOW && sender.getState() == Thread.State.WAITING);
              assertEquals(WINDOW, sent.get());
              answers.get(0).thenRun(callbackMayReturn::join);
            });
        Server.waitUntil(() -> server.logged("\"held ").size() >= WINDOW);
        assertEquals(WINDOW, sent.get());
      } finally {
        callbackMayReturn.complete(null);
      }
      sending.get();
    }
    assertEquals(ids, answers.stream().map(done -> done.getNow(null).getRequestId()).toList());
  }

  @Test
  void aCrashFailsEveryUnansweredApplicant() throws Exception {
    try (var server = new Server();
        var client = server.client();
        var stream = client.openStream()) {
      stream.send(declined("")).join();
      server.signal("STOP");
      var answers = new ArrayList<CompletableFuture<ExplainResponse>>();
      for (int at = 1; at <= 3 * WINDOW; at++) {
        answers.add(stream.send(declined("")));
        if (at == WINDOW) {
          server.signal("KILL");
        }
      }
      answers.forEach(answer -> assertEquals(Status.Code.UNAVAILABLE, failureOf(answer).code()));
    }
  }

  @Test
  void aClosedStreamTakesNothing() throws Exception {
    try (var client = Server.shared().client()) {
      ExplainStream stream = client.openStream();
      stream.close();
      stream.close();
      assertThrows(IllegalStateException.class, () -> stream.send(declined("")));
    }
  }
}
