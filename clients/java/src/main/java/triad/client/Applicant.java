package triad.client;

import com.google.protobuf.NullValue;
import com.google.protobuf.Struct;
import com.google.protobuf.Value;
import io.grpc.Status;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;
import java.util.OptionalLong;
import triad.v1.ErrorReason;
import triad.v1.ExplainRequest;

/**
 * One applicant's features. Immutable.
 *
 * <p>Nothing has a default: a missing value is sent as missing, and the server refuses an applicant
 * who lacks one of the model's features.
 */
public final class Applicant {
  private static final Value MISSING =
      Value.newBuilder().setNullValue(NullValue.NULL_VALUE).build();
  private static final double EXACT_INTEGERS = 0x1p53;

  final Struct features;

  private Applicant(Struct features) {
    this.features = features;
  }

  /** {@return a builder with no features} */
  public static Builder builder() {
    return new Builder();
  }

  /**
   * {@return the applicant with these features}
   *
   * @param features values by name, as {@link Builder#set} takes them
   */
  public static Applicant of(Map<String, ?> features) {
    Builder builder = builder();
    features.forEach(builder::set);
    return builder.build();
  }

  /** {@return a request for this applicant, on which to set a model, an id or what is expected} */
  public ExplainRequest.Builder request() {
    return ExplainRequest.newBuilder().setFeatures(features);
  }

  /** {@return the features' names without their values, so that it is safe to log} */
  @Override
  public String toString() {
    return "Applicant" + features.getFieldsMap().keySet();
  }

  /** Collects features. Not safe for concurrent use. */
  public static final class Builder {
    private final Struct.Builder features = Struct.newBuilder();

    private Builder() {}

    /**
     * Sets a feature. No overload takes a primitive, so a null is never unboxed.
     *
     * <p>Null, NaN and an empty optional mean missing. An enum is sent as its name. A {@code
     * BigDecimal} becomes the nearest double. From 2<sup>53</sup> up, where doubles merge
     * neighbouring identifiers, a {@code Long}, {@code BigInteger} or {@code BigDecimal} is sent as
     * text.
     *
     * @param name the feature's name in the model
     * @param value a number, text, boolean or enum, any kind of optional holding one, or null
     * @return this builder
     * @throws TriadException.InvalidInput for a value of any other type
     */
    public Builder set(String name, Object value) {
      features.putFields(name, valueOf(name, unwrap(value)));
      return this;
    }

    /**
     * Says that a feature has no value.
     *
     * @param name the feature's name in the model
     * @return this builder
     */
    public Builder missing(String name) {
      return set(name, null);
    }

    /** {@return the applicant} */
    public Applicant build() {
      return new Applicant(features.build());
    }
  }

  private static Object unwrap(Object value) {
    if (value instanceof Optional<?> optional) {
      return optional.orElse(null);
    } else if (value instanceof OptionalDouble optional) {
      return optional.isPresent() ? optional.getAsDouble() : null;
    } else if (value instanceof OptionalLong optional) {
      return optional.isPresent() ? optional.getAsLong() : null;
    } else if (value instanceof OptionalInt optional) {
      return optional.isPresent() ? optional.getAsInt() : null;
    }
    return value;
  }

  private static Value valueOf(String name, Object value) {
    if (value == null) {
      return MISSING;
    } else if (value instanceof Number number) {
      return numberOf(number);
    } else if (value instanceof Boolean flag) {
      return Value.newBuilder().setBoolValue(flag).build();
    } else if (value instanceof Enum<?> level) {
      return textOf(level.name());
    } else if (value instanceof CharSequence || value instanceof Character) {
      return textOf(value.toString());
    }
    throw TriadException.of(
        Status.INVALID_ARGUMENT.withDescription(
            "feature '" + name + "' must be a number, text or a boolean, not " + value.getClass()),
        ErrorReason.ERROR_REASON_FEATURE_INVALID,
        Map.of("feature", name));
  }

  private static Value numberOf(Number number) {
    double nearest = number.doubleValue();
    if (Double.isNaN(nearest)) {
      return MISSING;
    }
    if (Double.isFinite(nearest) && Math.abs(nearest) >= EXACT_INTEGERS) {
      if (number instanceof BigDecimal decimal) {
        return textOf(decimal.stripTrailingZeros().toPlainString());
      } else if (number instanceof Long || number instanceof BigInteger) {
        return textOf(number.toString());
      }
    }
    return Value.newBuilder().setNumberValue(nearest).build();
  }

  private static Value textOf(String text) {
    return Value.newBuilder().setStringValue(text).build();
  }
}
