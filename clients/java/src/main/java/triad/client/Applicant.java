package triad.client;

import com.google.protobuf.ListValue;
import com.google.protobuf.NullValue;
import com.google.protobuf.Struct;
import com.google.protobuf.Value;
import java.lang.reflect.InaccessibleObjectException;
import java.lang.reflect.Method;
import java.lang.reflect.RecordComponent;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;
import java.util.OptionalLong;
import triad.v1.ExplainRequest;

/**
 * One applicant's features. Immutable.
 *
 * <p>Nothing has a default: a missing value is sent as missing, and the server refuses an applicant
 * who lacks one of the model's features. Names that the model does not use are ignored, whatever
 * they hold.
 */
public final class Applicant {
  static final Value MISSING = Value.newBuilder().setNullValue(NullValue.NULL_VALUE).build();

  /**
   * Stands for a date, a nested object and the like. Only the server knows whether the name is a
   * feature: if so it refuses this empty list, and otherwise it ignores it.
   */
  static final Value UNUSABLE =
      Value.newBuilder().setListValue(ListValue.getDefaultInstance()).build();

  private static final double EXACT_INTEGER_LIMIT = 0x1p53;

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
   * @param features values, as {@link Builder#set} takes them, by name or by an enum's name
   */
  public static Applicant of(Map<?, ?> features) {
    Builder builder = builder();
    features.forEach(
        (key, value) -> builder.set(key instanceof Enum<?> named ? named.name() : "" + key, value));
    return builder.build();
  }

  /**
   * {@return the applicant with a feature for each field of this object}
   *
   * @param fields a record, a JSON object as a Jackson 2 or 3 {@code JsonNode}, or a map
   * @throws IllegalArgumentException for anything else
   */
  public static Applicant of(Object fields) {
    if (fields instanceof Map<?, ?> map) {
      return of(map);
    } else if (fields instanceof Record record) {
      return ofRecord(record);
    }
    Jackson jackson = Jackson.ownerOf(fields);
    if (jackson == null || !jackson.isObject(fields)) {
      throw new IllegalArgumentException(
          "an applicant is a record, a map or a Jackson ObjectNode, not " + fields.getClass());
    }
    return of(jackson.fieldsOf(fields));
  }

  private static Applicant ofRecord(Record record) {
    Builder builder = builder();
    for (RecordComponent component : record.getClass().getRecordComponents()) {
      Method accessor = component.getAccessor();
      try {
        accessor.setAccessible(true); // The record's class need not be public.
        builder.set(component.getName(), accessor.invoke(record));
      } catch (ReflectiveOperationException | InaccessibleObjectException unreadable) {
        throw new IllegalArgumentException("cannot call " + accessor, unreadable);
      }
    }
    return builder.build();
  }

  /**
   * {@return a request for this applicant, on which to set an id, a cutoff, a score or a digest}
   */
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
     * @param value a number, text, boolean or enum, an optional or a Jackson node holding one, or
     *     null. The server refuses any other value, if the model has a feature of this name.
     * @return this builder
     */
    public Builder set(String name, Object value) {
      features.putFields(name, valueOf(unwrap(value)));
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
      return unwrap(optional.orElse(null));
    } else if (value instanceof OptionalDouble optional) {
      return optional.isPresent() ? optional.getAsDouble() : null;
    } else if (value instanceof OptionalLong optional) {
      return optional.isPresent() ? optional.getAsLong() : null;
    } else if (value instanceof OptionalInt optional) {
      return optional.isPresent() ? optional.getAsInt() : null;
    }
    Jackson jackson = Jackson.ownerOf(value);
    return jackson == null ? value : jackson.scalarOf(value);
  }

  private static Value valueOf(Object value) {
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
    return UNUSABLE;
  }

  private static Value numberOf(Number number) {
    double nearest = number.doubleValue();
    if (Double.isNaN(nearest)) {
      return MISSING;
    }
    if (Double.isFinite(nearest) && Math.abs(nearest) >= EXACT_INTEGER_LIMIT) {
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
