package triad

import (
	"database/sql/driver"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/structpb"
)

// Features holds an applicant's values by name. Every feature that the model does not derive must
// have an entry, or the call fails with [ErrFeatureOmitted].
// Other names are ignored, whatever they hold.
//
// A value is a number, a string, a bool, a pointer to one, or a [driver.Valuer] such as
// sql.NullFloat64. These mean missing: [Missing], nil, a nil pointer, an sql.Null that is not
// Valid, and NaN. Zero is a number like any other, so never let a value that may be absent pass
// through a plain float64 or int: hold it in a pointer or an sql.Null.
//
// Anything else fails with [ErrFeatureInvalid]. So does a number with a String method, such as an
// enum, since the model may know it by either its number or its name. Convert it yourself.
type Features map[string]any

// Missing is the value of a feature that is not known for this applicant.
var Missing missing

type missing struct{}

// MarshalJSON writes null, so that the value is still missing when it is read back.
func (missing) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

// unusable stands for a value that is not a scalar. The server is left to refuse it, because it
// alone knows whether the name is a feature.
type unusable struct{}

// unusableValue returns an empty list, which the server refuses for a feature and otherwise ignores.
func unusableValue() *structpb.Value { return structpb.NewListValue(&structpb.ListValue{}) }

const (
	largestExactInteger = 1 << 53
	// A pointer or a Valuer can lead back to itself, so only this many are followed.
	mostIndirections = 8
)

func (f Features) message() *structpb.Struct {
	fields := make(map[string]*structpb.Value, len(f))
	for name, value := range f {
		var field *structpb.Value
		switch value := scalar(value).(type) {
		case nil:
			field = structpb.NewNullValue()
		case float64:
			field = structpb.NewNumberValue(value)
		case string:
			field = structpb.NewStringValue(value)
		case bool:
			field = structpb.NewBoolValue(value)
		default:
			field = unusableValue()
		}
		fields[validText(name)] = field
	}
	return &structpb.Struct{Fields: fields}
}

// scalar reduces a value to nil, float64, string, bool or unusable.
func scalar(value any) any {
	for range mostIndirections {
		reflected := reflect.ValueOf(value)
		isPointer := reflected.Kind() == reflect.Pointer
		if value == nil || value == Missing || isPointer && reflected.IsNil() {
			return nil
		}
		if valuer, ok := value.(driver.Valuer); ok {
			var err error
			if value, err = valuer.Value(); err != nil {
				break
			}
		} else if isPointer {
			value = reflected.Elem().Interface()
		} else {
			return plainScalar(reflected)
		}
	}
	return unusable{}
}

// plainScalar is [scalar] for a value that is neither a pointer nor a Valuer.
func plainScalar(value reflect.Value) any {
	switch {
	case value.Kind() == reflect.String && utf8.ValidString(value.String()):
		return value.String()
	// An enum or a duration: the model may know it by its number or by its name, so do not guess.
	case reflect.PointerTo(value.Type()).Implements(reflect.TypeFor[fmt.Stringer]()):
		return unusable{}
	case value.Kind() == reflect.Bool:
		return value.Bool()
	case value.CanFloat() && math.IsNaN(value.Float()):
		return nil
	case value.CanFloat():
		return value.Float()
	// A double would merge neighbouring identifiers, so long integers go as text.
	case value.CanInt() && (value.Int() > largestExactInteger || value.Int() < -largestExactInteger):
		return strconv.FormatInt(value.Int(), 10)
	case value.CanUint() && value.Uint() > largestExactInteger:
		return strconv.FormatUint(value.Uint(), 10)
	case value.CanInt():
		return float64(value.Int())
	case value.CanUint():
		return float64(value.Uint())
	}
	return unusable{}
}
