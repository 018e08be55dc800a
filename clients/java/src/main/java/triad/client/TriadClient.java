package triad.client;

import com.google.common.util.concurrent.ListenableFuture;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.ConnectivityState;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import triad.v1.BatchExplainRequest;
import triad.v1.ExplainRequest;
import triad.v1.ExplainResponse;
import triad.v1.GetModelRequest;
import triad.v1.GetModelResponse;
import triad.v1.Lever;
import triad.v1.ListModelsRequest;
import triad.v1.ListModelsResponse;
import triad.v1.ListTermsRequest;
import triad.v1.ListTermsResponse;
import triad.v1.Term;
import triad.v1.TriadServiceGrpc;
import triad.v1.WhatWouldChangeRequest;
import triad.v1.WhatWouldChangeResponse;

/**
 * A connection to a TRIAD sidecar, or to its replicas. Build one and share it among threads.
 *
 * <pre>{@code
 * try (TriadClient triad = TriadClient.builder("127.0.0.1:50051").build()) {
 *   Applicant applicant = Applicant.builder().set("LOAN", 1100).missing("DEBTINC").build();
 *   Explanation why = triad.explain("hmeq", applicant, rawScore, modelDigest).getExplanation();
 * }
 * }</pre>
 *
 * <p>Every call has a deadline, within which it is tried up to five times while the server is
 * unavailable. A call that fails throws a {@link TriadException}, or completes its future with one.
 * Interrupting the thread, or cancelling the future, cancels the call.
 */
public final class TriadClient implements Explainer, AutoCloseable {
  private final ManagedChannel channel;
  private final Duration deadline;
  private final Duration batchDeadline;
  private final AtomicLong reconnectSecond = new AtomicLong();
  // Each unary call holds one permit, so close() waits for the calls by acquiring every permit.
  private final Semaphore permits = new Semaphore(Integer.MAX_VALUE);
  private volatile boolean closing;

  TriadClient(ManagedChannel channel, Duration deadline, Duration batchDeadline) {
    this.channel = channel;
    this.deadline = deadline;
    this.batchDeadline = batchDeadline;
  }

  /**
   * {@return a builder for a client of these servers} Calls go round-robin over the replicas that
   * are up: every address given, or every address that DNS has for a lone name.
   *
   * @param addresses one or more of {@code HOST:PORT}, or one {@code unix:///PATH} on Linux
   * @throws IllegalArgumentException if they have another form
   */
  public static TriadClientBuilder builder(String... addresses) {
    return new TriadClientBuilder(new Addresses(List.of(addresses)));
  }

  @Override
  public ExplainResponse explain(ExplainRequest request) {
    return callAndWait(TriadServiceGrpc.getExplainMethod(), request, deadline);
  }

  /**
   * {@return one applicant's explanation, without blocking}
   *
   * @param request usually from {@link Applicant#request}
   */
  public CompletableFuture<ExplainResponse> explainAsync(ExplainRequest request) {
    return start(TriadServiceGrpc.getExplainMethod(), request, deadline, reply -> reply);
  }

  /**
   * {@return an explanation or an error for each applicant}
   *
   * @param request usually from {@link Batch#request}
   */
  public Batch explainBatch(BatchExplainRequest request) {
    return new Batch(callAndWait(TriadServiceGrpc.getBatchExplainMethod(), request, batchDeadline));
  }

  /**
   * {@return an explanation or an error for each applicant, without blocking}
   *
   * @param request usually from {@link Batch#request}
   */
  public CompletableFuture<Batch> explainBatchAsync(BatchExplainRequest request) {
    return start(TriadServiceGrpc.getBatchExplainMethod(), request, batchDeadline, Batch::new);
  }

  /**
   * {@return the least changes that would get a declined applicant approved} Having no plan is no
   * error: the counteroffer's status says why there is none.
   *
   * @param request as for {@link #explain}, whose {@code max_reasons} is ignored here
   * @param levers none for all the catalog's levers, or else the only ones that may move. Each may
   *     only narrow the catalog's.
   */
  public WhatWouldChangeResponse whatWouldChange(ExplainRequest request, Lever... levers) {
    return callAndWait(
        TriadServiceGrpc.getWhatWouldChangeMethod(), withLevers(request, levers), deadline);
  }

  /**
   * {@return the least changes that would get a declined applicant approved, without blocking}
   *
   * @param request as for {@link #whatWouldChange}
   * @param levers as for {@link #whatWouldChange}
   */
  public CompletableFuture<WhatWouldChangeResponse> whatWouldChangeAsync(
      ExplainRequest request, Lever... levers) {
    var asked = withLevers(request, levers);
    return start(TriadServiceGrpc.getWhatWouldChangeMethod(), asked, deadline, reply -> reply);
  }

  /** {@return a new stream to one replica, which the caller must close} */
  public ExplainStream openStream() {
    return new ExplainStream(
        newCall(TriadServiceGrpc.getExplainStreamMethod(), CallOptions.DEFAULT), deadline);
  }

  /** {@return the loaded models, and the versions that they replaced} */
  public ListModelsResponse listModels() {
    return callAndWait(
        TriadServiceGrpc.getListModelsMethod(), ListModelsRequest.getDefaultInstance(), deadline);
  }

  /**
   * {@return a model's features, policy, catalog, score ranges and provenance, and the server's
   * limits}
   *
   * @param model its name, which may be empty when only one is loaded
   */
  public GetModelResponse getModel(String model) {
    return getModel(GetModelRequest.newBuilder().setModel(model).build());
  }

  /**
   * {@return a description of one version of a model, and the server's limits}
   *
   * @param request the model's name and digests
   */
  public GetModelResponse getModel(GetModelRequest request) {
    return callAndWait(TriadServiceGrpc.getGetModelMethod(), request, deadline);
  }

  /**
   * {@return an exact model's terms, from all pages}
   *
   * @param model its name, which may be empty when only one is loaded
   */
  public List<Term> listTerms(String model) {
    return listTerms(ListTermsRequest.newBuilder().setModel(model).build());
  }

  /**
   * {@return the terms of one version of an exact model, from all pages}
   *
   * @param first the model's name and digests
   */
  public List<Term> listTerms(ListTermsRequest first) {
    var terms = new ArrayList<Term>();
    var request = first.toBuilder();
    do {
      ListTermsResponse page =
          callAndWait(TriadServiceGrpc.getListTermsMethod(), request.build(), deadline);
      terms.addAll(page.getTermsList());
      request.setPageToken(page.getNextPageToken());
    } while (!request.getPageToken().isEmpty());
    return List.copyOf(terms);
  }

  /**
   * Refuses new calls, gives those under way the client's deadline to finish, and cancels the rest.
   */
  @Override
  public void close() {
    closing = true;
    long end = System.nanoTime() + deadline.toNanos();
    try {
      // gRPC's own shutdown fails a call that is still waiting for its address, or for a retry.
      if (permits.tryAcquire(Integer.MAX_VALUE, deadline.toNanos(), TimeUnit.NANOSECONDS)) {
        permits.release(Integer.MAX_VALUE);
      }
      channel.shutdown().awaitTermination(end - System.nanoTime(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } finally {
      channel.shutdownNow();
    }
  }

  /** Copies each field that is set, and that the two kinds of request share. */
  private static WhatWouldChangeRequest withLevers(ExplainRequest request, Lever... levers) {
    var asked = WhatWouldChangeRequest.newBuilder().addAllLevers(List.of(levers));
    for (var sent : request.getAllFields().entrySet()) {
      var field = asked.getDescriptorForType().findFieldByName(sent.getKey().getName());
      if (field != null) {
        asked.setField(field, sent.getValue());
      }
    }
    return asked.build();
  }

  private <Q, R> R callAndWait(MethodDescriptor<Q, R> method, Q request, Duration limit) {
    if (!admit()) {
      throw closed();
    }
    try {
      return ClientCalls.blockingUnaryCall(newCall(method, optionsWithDeadline(limit)), request);
    } catch (StatusRuntimeException failure) {
      throw TriadException.of(failure);
    } finally {
      permits.release();
    }
  }

  private <Q, R, T> CompletableFuture<T> start(
      MethodDescriptor<Q, R> method, Q request, Duration limit, Function<R, T> convert) {
    if (!admit()) {
      return CompletableFuture.failedFuture(closed());
    }
    ListenableFuture<R> call;
    try {
      call = ClientCalls.futureUnaryCall(newCall(method, optionsWithDeadline(limit)), request);
    } catch (RuntimeException unsent) {
      permits.release();
      throw unsent;
    }
    var result = new CompletableFuture<T>();
    // Passes the caller's cancellation on to gRPC. It does nothing to a call that has ended.
    result.whenComplete((reply, failure) -> call.cancel(true));
    call.addListener(
        () -> {
          permits.release();
          try {
            result.complete(convert.apply(call.get()));
          } catch (ExecutionException | InterruptedException | CancellationException failure) {
            result.completeExceptionally(TriadException.of(failure));
          }
        },
        Runnable::run);
    return result;
  }

  private boolean admit() {
    return !closing && permits.tryAcquire();
  }

  private static TriadException closed() {
    return TriadException.of(Status.UNAVAILABLE.withDescription("the client is closed"));
  }

  private static CallOptions optionsWithDeadline(Duration limit) {
    return CallOptions.DEFAULT.withDeadlineAfter(limit.toNanos(), TimeUnit.NANOSECONDS);
  }

  private <Q, R> ClientCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options) {
    // After a long outage gRPC waits up to two minutes between attempts to connect, and calls would
    // fail for that long with the sidecar back up. So while calls arrive, the client reconnects
    // once a second.
    if (channel.getState(false) == ConnectivityState.TRANSIENT_FAILURE) {
      long second = TimeUnit.NANOSECONDS.toSeconds(System.nanoTime());
      if (reconnectSecond.getAndSet(second) != second) {
        channel.resetConnectBackoff();
      }
    }
    return channel.newCall(method, options);
  }
}
