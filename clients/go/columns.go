package triad

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"triad.example/client/triadv1"
)

// columnOf returns one feature's value in every row: as numbers, or as text if any value is text.
// Booleans become 1 and 0. A value that is omitted, or that the column cannot carry, is marked
// unscorable. The server then fails that row alone, and the later rows keep their numbers in the
// decision record.
func columnOf(name string, rows []Features) *triadv1.Column {
	values := make([]any, len(rows))
	for at, row := range rows {
		values[at] = unusable{}
		if value, present := row[name]; present {
			values[at] = scalar(value)
		}
	}
	column := &triadv1.Column{Name: validText(name)}
	asText := slices.ContainsFunc(values, func(value any) bool { _, ok := value.(string); return ok })
	for _, value := range values {
		number, _ := value.(float64)
		if value == true {
			number = 1
		}
		column.Missing = append(column.Missing, value == nil)
		// The server would score infinity written as text as an unseen level.
		column.Unscorable = append(column.Unscorable, value == unusable{} || asText && math.IsInf(number, 0))
		if text, ok := value.(string); ok {
			column.Texts = append(column.Texts, text)
		} else if asText {
			column.Texts = append(column.Texts, strconv.FormatFloat(number, 'f', -1, 64))
		} else {
			column.Numbers = append(column.Numbers, number)
		}
	}
	if !slices.Contains(column.Unscorable, true) {
		column.Unscorable = nil
	}
	return column
}

// omissionError returns the error that Explain gives if the row lacks any of the names, or else nil.
func omissionError(row Features, names []string) error {
	var omitted []string
	for _, name := range names {
		if _, present := row[name]; !present {
			omitted = append(omitted, name)
		}
	}
	if len(omitted) == 0 {
		return nil
	}
	message := fmt.Sprintf("the row omits %q; send every feature, with Missing where missing", omitted[0])
	return refusal(ErrFeatureOmitted, message, map[string]string{"feature": omitted[0], "count": strconv.Itoa(len(omitted))})
}
