package triad.client;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import io.grpc.Status;
import io.grpc.protobuf.StatusProto;
import java.nio.channels.ClosedChannelException;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import triad.v1.ErrorReason;

/**
 * A call, or one applicant in a stream or batch, failed. The subclasses say what to do about it,
 * and {@link #reason} says exactly what happened. Messages never hold an applicant's values.
 */
public sealed class TriadException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The gRPC status code. */
  private final Status.Code code;

  /** The server's reason. */
  private final ErrorReason reason;

  /** The reason's details. */
  private final TreeMap<String, String> metadata;

  private TriadException(Status status, ErrorReason reason, Map<String, String> metadata) {
    super(describe(status), status.getCause());
    this.code = status.getCode();
    this.reason = reason;
    this.metadata = new TreeMap<>(metadata);
  }

  /** {@return the gRPC status code} */
  public Status.Code code() {
    return code;
  }

  /**
   * {@return the server's reason} It is {@code ERROR_REASON_UNSPECIFIED} when there is none, as
   * after a lost connection, and {@code UNRECOGNIZED} when it is newer than this client.
   */
  public ErrorReason reason() {
    return reason;
  }

  /** {@return the details that {@link ErrorReason} lists for the reason, such as "feature"} */
  public Map<String, String> metadata() {
    return Map.copyOf(metadata);
  }

  /** The request is wrong, and would fail again. */
  public static final class InvalidInput extends TriadException {
    private static final long serialVersionUID = 1;

    private InvalidInput(Status status, ErrorReason reason, Map<String, String> metadata) {
      super(status, reason, metadata);
    }
  }

  /** The server's version, score or decision is not the caller's. */
  public static final class Mismatch extends TriadException {
    private static final long serialVersionUID = 1;

    private Mismatch(Status status, ErrorReason reason, Map<String, String> metadata) {
      super(status, reason, metadata);
    }
  }

  /**
   * The server is down, stopping, overloaded, too slow, or cannot write its decision record. Ask
   * again later.
   */
  public static final class Unavailable extends TriadException {
    private static final long serialVersionUID = 1;

    private Unavailable(Status status, ErrorReason reason, Map<String, String> metadata) {
      super(status, reason, metadata);
    }
  }

  /** Describes a status with its cause, since gRPC calls every failed connection "io exception". */
  private static String describe(Status status) {
    return Stream.of(status.getCode(), status.getDescription(), status.getCause())
        .filter(Objects::nonNull)
        .map(Object::toString)
        .collect(Collectors.joining(": "));
  }

  /**
   * {@return the exception, of the right subclass, that the client throws for such a failure} A
   * test can throw it from a fake {@link Explainer}.
   *
   * @param status such as {@code Status.UNAVAILABLE}
   * @param reason the server's reason, or {@code ERROR_REASON_UNSPECIFIED} for an outage
   * @param metadata that reason's details
   */
  public static TriadException of(Status status, ErrorReason reason, Map<String, String> metadata) {
    return switch (status.getCode()) {
      case INVALID_ARGUMENT -> new InvalidInput(status, reason, metadata);
      case FAILED_PRECONDITION -> new Mismatch(status, reason, metadata);
      case UNAVAILABLE, DEADLINE_EXCEEDED -> new Unavailable(status, reason, metadata);
      default ->
          switch (reason) {
            case ERROR_REASON_OVERLOADED -> new Unavailable(status, reason, metadata);
            case ERROR_REASON_LIMIT_EXCEEDED -> new InvalidInput(status, reason, metadata);
            default -> new TriadException(status, reason, metadata);
          };
    };
  }

  static TriadException of(Status status) {
    // grpc-java reports a write to a connection that has just closed as UNKNOWN.
    if (status.getCode() == Status.Code.UNKNOWN
        && status.getCause() instanceof ClosedChannelException closed) {
      return of(Status.UNAVAILABLE.withDescription(status.getDescription()).withCause(closed));
    }
    // The server's gRPC layer cancels the calls that it has no room to queue.
    if (status.getCode() == Status.Code.CANCELLED && !cancelledByCaller(status)) {
      String message = "the server dropped the call: " + status.getDescription();
      Status refused = Status.RESOURCE_EXHAUSTED.withDescription(message);
      return of(refused, ErrorReason.ERROR_REASON_OVERLOADED, Map.of());
    }
    return of(status, ErrorReason.ERROR_REASON_UNSPECIFIED, Map.of());
  }

  /**
   * Tells whether the caller cancelled. An interrupt sets the status's cause, and a cancelled
   * {@code io.grpc.Context} may only be named in its description.
   */
  private static boolean cancelledByCaller(Status cancelled) {
    return cancelled.getCause() != null
        || String.valueOf(cancelled.getDescription()).contains("Context");
  }

  static TriadException of(triad.v1.Error error) {
    Status status = Status.fromCodeValue(error.getCode()).withDescription(error.getMessage());
    return of(status, error.getReason(), error.getMetadataMap());
  }

  static TriadException of(Throwable failure) {
    Status status = Status.fromThrowable(failure);
    try {
      var details =
          StatusProto.fromStatusAndTrailers(status, Status.trailersFromThrowable(failure));
      for (Any detail : details.getDetailsList()) {
        ErrorInfo info = detail.is(ErrorInfo.class) ? detail.unpack(ErrorInfo.class) : null;
        if (info != null && info.getDomain().equals("triad")) {
          var known = ErrorReason.getDescriptor().findValueByName(info.getReason());
          var reason = known == null ? ErrorReason.UNRECOGNIZED : ErrorReason.valueOf(known);
          return of(status, reason, info.getMetadataMap());
        }
      }
      return of(status);
    } catch (InvalidProtocolBufferException | IllegalArgumentException unreadable) {
      // Throwing here would leave a future incomplete, and the status still tells what happened.
      return of(status);
    }
  }
}
