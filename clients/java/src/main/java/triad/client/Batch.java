package triad.client;

import com.google.protobuf.Value;
import io.grpc.Status;
import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import triad.v1.BatchExplainRequest;
import triad.v1.BatchExplainResponse;
import triad.v1.BatchResult;
import triad.v1.Column;
import triad.v1.ErrorReason;
import triad.v1.Explanation;

/** Many applicants' outcomes, in the order in which they were sent. Immutable. */
public final class Batch {
  private final BatchExplainResponse response;

  Batch(BatchExplainResponse response) {
    this.response = response;
  }

  /**
   * {@return a request with the applicants as columns, on which to set what else is wanted}
   *
   * @param applicants the rows, all with the same feature names
   * @throws TriadException.InvalidInput if one lacks a name that another has, which a column could
   *     only pass off as a missing value
   */
  public static BatchExplainRequest.Builder request(List<Applicant> applicants) {
    Set<String> names = new TreeSet<>();
    applicants.forEach(applicant -> names.addAll(applicant.features.getFieldsMap().keySet()));
    var request = BatchExplainRequest.newBuilder();
    for (String name : names) {
      var values = applicants.stream().map(row -> row.features.getFieldsMap().get(name)).toList();
      request.addColumns(columnOf(name, values));
    }
    return request;
  }

  /** {@return the number of rows} */
  public int size() {
    return response.getResultsCount();
  }

  /**
   * {@return a row's explanation}
   *
   * @param row counted from 0
   * @throws TriadException if that row failed
   */
  public Explanation explanation(int row) {
    BatchResult result = response.getResults(row);
    if (!result.hasExplanation()) {
      throw TriadException.of(result.getError());
    }
    return result.getExplanation();
  }

  /**
   * {@return why a row failed, if it did}
   *
   * @param row counted from 0
   */
  public Optional<TriadException> error(int row) {
    BatchResult result = response.getResults(row);
    return result.hasExplanation()
        ? Optional.empty()
        : Optional.of(TriadException.of(result.getError()));
  }

  /** {@return the whole reply, with the model that answered and any per-feature columns} */
  public BatchExplainResponse response() {
    return response;
  }

  private static Column columnOf(String name, List<Value> values) {
    int omitted = values.indexOf(null);
    if (omitted >= 0) {
      throw TriadException.of(
          Status.INVALID_ARGUMENT.withDescription(
              "row " + omitted + " omits '" + name + "'; give every row the same features"),
          ErrorReason.ERROR_REASON_FEATURE_OMITTED,
          Map.of("feature", name));
    }
    boolean numeric = values.stream().allMatch(v -> v.hasNumberValue() || v.hasNullValue());
    var column = Column.newBuilder().setName(name);
    for (Value value : values) {
      column.addMissing(value.hasNullValue());
      if (numeric) {
        column.addNumbers(value.hasNullValue() ? Double.NaN : value.getNumberValue());
      } else {
        column.addTexts(textOf(value));
      }
    }
    return column.build();
  }

  /** Spells a value as the server does, so that it finds the same level alone and in a batch. */
  private static String textOf(Value value) {
    if (value.hasBoolValue()) {
      return value.getBoolValue() ? "True" : "False";
    } else if (!value.hasNumberValue()) {
      return value.getStringValue();
    }
    double number = value.getNumberValue();
    if (Double.isInfinite(number)) {
      // "Infinity" would pass for an unseen level. Blank text fails the row, as infinity does.
      return "";
    }
    return number == Math.rint(number)
        ? new BigDecimal(number).toPlainString()
        : Double.toString(number);
  }
}
