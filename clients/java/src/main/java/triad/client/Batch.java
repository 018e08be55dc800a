package triad.client;

import com.google.protobuf.Value;
import java.math.BigDecimal;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import triad.v1.BatchExplainRequest;
import triad.v1.BatchExplainResponse;
import triad.v1.BatchResult;
import triad.v1.Column;
import triad.v1.Explanation;

/** Many applicants' outcomes, in the order in which they were sent. Immutable. */
public final class Batch {
  private final BatchExplainResponse response;

  /**
   * Wraps a reply, such as a stored one or one made for a test.
   *
   * @param response the server's reply
   */
  public Batch(BatchExplainResponse response) {
    this.response = response;
  }

  /**
   * {@return a request with the applicants as columns, on which to set the other fields}
   *
   * <p>Only the names that every applicant has are sent, because a column cannot tell an omitted
   * value from a missing one. So if one applicant omits a feature of the model, the server refuses
   * the whole batch and names that feature.
   *
   * @param applicants the rows
   */
  public static BatchExplainRequest.Builder request(List<Applicant> applicants) {
    var rows = applicants.stream().map(applicant -> applicant.features.getFieldsMap()).toList();
    Set<String> shared = new TreeSet<>(rows.isEmpty() ? Set.of() : rows.get(0).keySet());
    rows.forEach(row -> shared.retainAll(row.keySet()));
    var request = BatchExplainRequest.newBuilder();
    for (String name : shared) {
      request.addColumns(columnOf(name, rows.stream().map(row -> row.get(name)).toList()));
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

  /**
   * {@return the id that finds a row in the decision record} A row that failed has one too.
   *
   * @param row counted from 0
   */
  public String decisionId(int row) {
    return response.getResults(row).getDecisionId();
  }

  /** {@return the whole reply, with the model that answered and any per-feature columns} */
  public BatchExplainResponse response() {
    return response;
  }

  private static Column columnOf(String name, List<Value> values) {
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
    if (!numeric && values.stream().anyMatch(Batch::isUnscorable)) {
      values.forEach(value -> column.addUnscorable(isUnscorable(value)));
    }
    return column.build();
  }

  /** Finds a value that no text can stand for, as even blank text may be a model's level. */
  private static boolean isUnscorable(Value value) {
    return value.hasNumberValue()
        ? Double.isInfinite(value.getNumberValue())
        : !(value.hasNullValue() || value.hasBoolValue() || value.hasStringValue());
  }

  /** Spells a value as the server does, so that it finds the same level alone and in a batch. */
  private static String textOf(Value value) {
    if (value.hasBoolValue()) {
      return value.getBoolValue() ? "True" : "False";
    } else if (value.hasStringValue()) {
      return value.getStringValue();
    }
    double number = value.getNumberValue();
    if (!value.hasNumberValue() || Double.isInfinite(number)) {
      return ""; // Ignored, because the row is marked missing or unscorable.
    }
    return number == Math.rint(number)
        ? new BigDecimal(number).toPlainString()
        : Double.toString(number);
  }
}
