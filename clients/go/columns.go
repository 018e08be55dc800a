package triad

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"triad.example/client/triadv1"
)

// pack turns rows into columns. A column cannot say that a value was omitted or is unusable, so
// such rows are left out and returned as refused, by row number.
func pack(rows []Features, names []string) (columns []*triadv1.Column, refused map[int]error) {
	refused = map[int]error{}
	values := make([][]any, len(names))
	for at, row := range rows {
		scalars, err := rowScalars(row, names)
		if err != nil {
			refused[at] = err
		}
		for column, value := range scalars {
			values[column] = append(values[column], value)
		}
	}
	for at, name := range names {
		columns = append(columns, columnOf(validText(name), values[at]))
	}
	return columns, refused
}

// rowScalars returns a row's values in the order of names, or the error that Explain would give.
func rowScalars(row Features, names []string) ([]any, error) {
	scalars := make([]any, len(names))
	var omitted, invalid []string
	for at, name := range names {
		value, present := row[name]
		scalars[at] = scalar(value)
		// Infinity is refused here: in a column of text, the server would score it as an unseen level.
		number, _ := scalars[at].(float64)
		if !present {
			omitted = append(omitted, name)
		} else if scalars[at] == (unusable{}) || math.IsInf(number, 0) {
			invalid = append(invalid, name)
		}
	}
	if len(omitted) > 0 {
		message := fmt.Sprintf("the row omits %q; send every feature, with Missing where missing", omitted[0])
		return nil, refusal(ErrFeatureOmitted, message, map[string]string{"feature": omitted[0], "count": strconv.Itoa(len(omitted))})
	}
	if len(invalid) > 0 {
		message := fmt.Sprintf("feature %q must be a finite number, text, a boolean or missing", invalid[0])
		return nil, refusal(ErrFeatureInvalid, message, map[string]string{"feature": invalid[0]})
	}
	return scalars, nil
}

// columnOf makes a column of numbers, or of text if any value is text. Booleans become 1 and 0.
func columnOf(name string, values []any) *triadv1.Column {
	column := &triadv1.Column{Name: name}
	asText := slices.ContainsFunc(values, func(value any) bool { _, ok := value.(string); return ok })
	for _, value := range values {
		column.Missing = append(column.Missing, value == nil)
		number, _ := value.(float64)
		if value == true {
			number = 1
		}
		if text, ok := value.(string); ok {
			column.Texts = append(column.Texts, text)
		} else if asText {
			column.Texts = append(column.Texts, strconv.FormatFloat(number, 'f', -1, 64))
		} else {
			column.Numbers = append(column.Numbers, number)
		}
	}
	return column
}
