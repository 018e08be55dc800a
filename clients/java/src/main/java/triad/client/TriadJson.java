package triad.client;

import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonToken;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Message;
import com.google.protobuf.Value;
import com.google.protobuf.util.JsonFormat;
import java.io.IOException;
import java.io.StringReader;
import triad.v1.ExplainRequest;
import triad.v1.ExplainResponse;
import triad.v1.WhatWouldChangeResponse;

/**
 * Stores requests and answers as one line of proto JSON, which grpcurl and the other clients read.
 */
public final class TriadJson {
  private TriadJson() {}

  /**
   * {@return the request as JSON} The stored request gets the same answer as the original.
   *
   * @param request usually from {@link Applicant#request}
   */
  public static String write(ExplainRequest request) {
    var stored = request.toBuilder();
    request
        .getFeatures()
        .getFieldsMap()
        .forEach((name, value) -> stored.getFeaturesBuilder().putFields(name, storable(value)));
    return print(stored.build());
  }

  /**
   * {@return the answer as JSON}
   *
   * @param response the server's answer
   */
  public static String write(ExplainResponse response) {
    return print(response);
  }

  /**
   * {@return the counteroffer as JSON}
   *
   * @param response the server's answer
   */
  public static String write(WhatWouldChangeResponse response) {
    return print(response);
  }

  /**
   * {@return a stored request}
   *
   * @param json an {@code ExplainRequest} in proto JSON
   * @throws IllegalArgumentException if it is not one. An unknown field is refused too, because
   *     ignoring a misspelt {@code expectedRawScore} would skip the check of the score.
   */
  public static ExplainRequest readRequest(String json) {
    var request = ExplainRequest.newBuilder();
    if (!parses(JsonFormat.parser(), json, request)) {
      throw new IllegalArgumentException(
          "not a stored request: it must be one JSON object with the fields of ExplainRequest"
              + " and no others");
    }
    return request.build();
  }

  /**
   * {@return a stored answer} Fields that are newer than this client are ignored.
   *
   * @param json an {@code ExplainResponse} in proto JSON
   * @throws IllegalArgumentException if it is not one, or has no explanation
   */
  public static ExplainResponse readResponse(String json) {
    var response = ExplainResponse.newBuilder();
    if (!parses(JsonFormat.parser().ignoringUnknownFields(), json, response)
        || !response.hasExplanation()) {
      throw new IllegalArgumentException(
          "not a stored answer: it must be one ExplainResponse, with an explanation");
    }
    return response.build();
  }

  /** Replaces NaN or infinity, which JSON lacks, with a value that the server treats alike. */
  private static Value storable(Value value) {
    return switch (value.getKindCase()) {
      case NULL_VALUE, STRING_VALUE, BOOL_VALUE -> value;
      case NUMBER_VALUE -> {
        double number = value.getNumberValue();
        if (Double.isNaN(number)) {
          yield Applicant.MISSING;
        }
        // The text "Infinity" would be scored as an unseen level.
        yield Double.isInfinite(number) ? Applicant.UNUSABLE : value;
      }
      default -> Applicant.UNUSABLE;
    };
  }

  private static String print(Message message) {
    try {
      return JsonFormat.printer().omittingInsignificantWhitespace().print(message);
    } catch (InvalidProtocolBufferException impossible) {
      // Printing fails only for a message that holds an Any, and TRIAD's messages hold none.
      throw new IllegalStateException(impossible);
    }
  }

  /** Tells whether the JSON parses. The parser's exception could quote an applicant's value. */
  private static boolean parses(JsonFormat.Parser parser, String json, Message.Builder message) {
    try (var strict = new JsonReader(new StringReader(json))) {
      // JsonFormat is lenient: it takes a bare None for text, and ignores a second object.
      strict.skipValue();
      parser.merge(json, message);
      return strict.peek() == JsonToken.END_DOCUMENT;
    } catch (IOException malformed) {
      return false;
    }
  }
}
