package triad.client;

import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.Status;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import triad.v1.ExplainRequest;
import triad.v1.ExplainResponse;
import triad.v1.ExplainStreamRequest;
import triad.v1.ExplainStreamResponse;

/**
 * Explains any number of applicants over one call, in bounded memory. Safe for concurrent use.
 *
 * <p>Futures complete in the order of sending, on the stream's own thread. {@link #send} blocks
 * while {@value #WINDOW} are outstanding, so a slow server or a slow callback slows the sender. A
 * callback must therefore not wait for this stream, in {@code send} or {@code close}.
 *
 * <p>A bad applicant fails only their own future. If the stream breaks, or an answer takes longer
 * than the client's deadline, every unanswered future fails, and so does every later one: open
 * another stream and send those again. An idle stream has no deadline.
 */
public final class ExplainStream implements AutoCloseable {
  /** The most applicants that are sent and not yet delivered. */
  public static final int WINDOW = 128;

  private final ClientCall<ExplainStreamRequest, ExplainStreamResponse> call;
  private final Duration deadline;
  private final Semaphore window = new Semaphore(WINDOW, true);
  // Callbacks run here, because on gRPC's thread a slow callback would look like a slow server.
  private final Executor delivery =
      new ThreadPoolExecutor(0, 1, 1, TimeUnit.SECONDS, new LinkedBlockingQueue<>());
  private final CompletableFuture<Void> ended = new CompletableFuture<>();

  // Guards the fields below, and also the gRPC call, which is not thread-safe.
  private final Object lock = new Object();
  private final Queue<CompletableFuture<ExplainStreamResponse>> unanswered = new ArrayDeque<>();
  private Throwable failure;
  private boolean closed;

  ExplainStream(ClientCall<ExplainStreamRequest, ExplainStreamResponse> call, Duration deadline) {
    this.call = call;
    this.deadline = deadline;
    synchronized (lock) {
      call.start(new Replies(), new Metadata());
      call.request(WINDOW);
    }
  }

  /**
   * Sends an applicant, after waiting for room.
   *
   * @param request usually from {@link Applicant#request}
   * @return the answer, or a {@link TriadException}
   * @throws IllegalStateException if the stream has been closed
   * @throws InterruptedException if interrupted while waiting, in which case nothing was sent
   */
  public CompletableFuture<ExplainResponse> send(ExplainRequest request)
      throws InterruptedException {
    var message = ExplainStreamRequest.newBuilder().setRequest(request).build();
    var answer = new CompletableFuture<ExplainResponse>();
    var reply = new CompletableFuture<ExplainStreamResponse>();
    reply.whenCompleteAsync((received, error) -> deliver(answer, received, error), delivery);
    window.acquire();
    synchronized (lock) {
      if (closed) {
        window.release();
        throw new IllegalStateException("the stream is closed");
      }
      if (failure == null) {
        unanswered.add(reply);
        call.sendMessage(message);
        enforceDeadline(reply);
      } else {
        reply.completeExceptionally(failure);
      }
    }
    return answer;
  }

  /**
   * Waits until every future has completed and its callbacks have run, and ends the call. Failures
   * are reported through the futures alone.
   */
  @Override
  public void close() {
    synchronized (lock) {
      if (!closed && failure == null) {
        call.halfClose();
        enforceDeadline(ended);
      }
      closed = true;
    }
    ended.thenRunAsync(() -> {}, delivery).join();
  }

  private void deliver(
      CompletableFuture<ExplainResponse> answer, ExplainStreamResponse reply, Throwable error) {
    if (error != null) {
      answer.completeExceptionally(TriadException.of(error));
    } else if (reply.hasResponse()) {
      answer.complete(reply.getResponse());
    } else {
      answer.completeExceptionally(TriadException.of(reply.getError()));
    }
    window.release();
  }

  /** Ends the stream unless the future completes within the deadline. */
  private void enforceDeadline(CompletableFuture<?> awaited) {
    awaited
        .handle((result, error) -> false)
        .completeOnTimeout(true, deadline.toNanos(), TimeUnit.NANOSECONDS)
        .thenAccept(
            late -> {
              if (late) {
                end(
                    Status.DEADLINE_EXCEEDED
                        .withDescription("the stream had no answer within " + deadline)
                        .asException());
              }
            });
  }

  private void end(Throwable cause) {
    synchronized (lock) {
      if (failure == null) {
        failure = cause;
        call.cancel("the stream has ended", null);
        unanswered.forEach(reply -> reply.completeExceptionally(cause));
        unanswered.clear();
        ended.complete(null);
      }
    }
  }

  private final class Replies extends ClientCall.Listener<ExplainStreamResponse> {
    @Override
    public void onMessage(ExplainStreamResponse reply) {
      synchronized (lock) {
        if (failure == null) {
          unanswered.remove().complete(reply);
          call.request(1);
        }
      }
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      // An OK status is a failure for any applicant still unanswered. Normally there is none.
      Status early = Status.UNAVAILABLE.withDescription("the server ended the stream early");
      end((status.isOk() ? early : status).asException(trailers));
    }
  }
}
