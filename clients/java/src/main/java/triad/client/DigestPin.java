package triad.client;

import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.MethodDescriptor;
import triad.v1.ExplainRequest;
import triad.v1.ExplainStreamRequest;

/** An interceptor that adds the client's digest to each request whose digest is not set. */
record DigestPin(String digest) implements ClientInterceptor {
  @Override
  public <Q, R> ClientCall<Q, R> interceptCall(
      MethodDescriptor<Q, R> method, CallOptions options, Channel next) {
    return new SimpleForwardingClientCall<>(next.newCall(method, options)) {
      @Override
      @SuppressWarnings("unchecked") // A pinned message has the type of the original.
      public void sendMessage(Q request) {
        super.sendMessage((Q) pinned((Message) request));
      }
    };
  }

  private Message pinned(Message request) {
    if (request instanceof ExplainStreamRequest wrapper) {
      return wrapper.toBuilder().setRequest((ExplainRequest) pinned(wrapper.getRequest())).build();
    }
    FieldDescriptor field = request.getDescriptorForType().findFieldByName("expected_digest");
    return field == null || request.hasField(field)
        ? request
        : request.toBuilder().setField(field, digest).build();
  }
}
