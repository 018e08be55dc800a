package triad.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.Value;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.DayOfWeek;
import java.util.List;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;
import java.util.OptionalLong;
import java.util.Random;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import triad.v1.Column;

class ApplicantTest {
  private static Applicant holding(Object value) {
    return Applicant.builder().set("x", value).build();
  }

  private static Value sent(Object value) {
    return holding(value).request().getFeatures().getFieldsOrThrow("x");
  }

  private static Column column(Object... values) {
    return Batch.request(Stream.of(values).map(ApplicantTest::holding).toList()).getColumns(0);
  }

  @Test
  void everyKindOfNothingIsMissing() {
    Stream.of(
            null,
            Double.NaN,
            Float.NaN,
            Optional.empty(),
            OptionalDouble.empty(),
            OptionalInt.empty(),
            OptionalLong.empty(),
            OptionalDouble.of(Double.NaN))
        .forEach(nothing -> assertTrue(sent(nothing).hasNullValue(), "" + nothing));
    assertEquals(holding(null).features, Applicant.builder().missing("x").build().features);
  }

  @Test
  void everyKindOfZeroIsZero() {
    Stream.of(0, 0L, 0f, 0d, BigDecimal.ZERO, Optional.of(0), OptionalInt.of(0), OptionalLong.of(0))
        .forEach(zero -> assertEquals(Value.newBuilder().setNumberValue(0).build(), sent(zero)));
  }

  @Test
  void numbersBecomeTheNearestDouble() {
    assertEquals(0.1, sent(new BigDecimal("0.1")).getNumberValue());
    assertEquals(0.100000001490116119384765625, sent(0.1f).getNumberValue());
    assertEquals(9007199254740991d, sent(OptionalLong.of((1L << 53) - 1)).getNumberValue());
    assertEquals(1e300, sent(1e300).getNumberValue());
    assertEquals(Double.POSITIVE_INFINITY, sent(new BigDecimal("1e999999999")).getNumberValue());
  }

  @Test
  void integersThatADoubleWouldMergeGoAsText() {
    String odd = "9007199254740993";
    Stream.of(Long.valueOf(odd), new BigInteger(odd), new BigDecimal(odd + ".00"))
        .forEach(number -> assertEquals(odd, sent(number).getStringValue()));
    assertEquals("-9223372036854775808", sent(Long.MIN_VALUE).getStringValue());
  }

  @Test
  void charactersAndEnumsAreLevels() {
    assertEquals("A", sent('A').getStringValue());
    assertEquals("MONDAY", sent(DayOfWeek.MONDAY).getStringValue());
  }

  @Test
  void valuesStayOutOfMessages() {
    var error = assertThrows(IllegalArgumentException.class, () -> Applicant.of(List.of("secret")));
    assertEquals(-1, error.getMessage().indexOf("secret"));
    assertEquals("Applicant[x]", holding("secret").toString());
  }

  @Test
  void aMixedColumnSpellsLevelsAsTheServerDoes() {
    Column column = column("a", 1.0, 1e10, 0.5, true, null, Double.NEGATIVE_INFINITY);
    assertEquals(List.of("a", "1", "10000000000", "0.5", "True", "", ""), column.getTextsList());
    assertEquals(List.of(false, false, false, false, false, true, false), column.getMissingList());
  }

  @Test
  void whatTextCannotCarryIsMarkedAndBlankTextIsNot() {
    Column column = column("", null, Double.POSITIVE_INFINITY, List.of("own"), 1.0, true);
    assertEquals(List.of(false, false, true, true, false, false), column.getUnscorableList());
    assertEquals(List.of(), column("", null, 1.0).getUnscorableList());
  }

  @Test
  void aMixedColumnKeepsEveryDouble() {
    new Random(0)
        .longs(2000)
        .mapToDouble(Double::longBitsToDouble)
        .filter(Double::isFinite)
        .forEach(number -> assertEquals(number, Double.valueOf(column("a", number).getTexts(1))));
  }
}
