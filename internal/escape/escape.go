// Package escape keeps a user's text, such as a path, from being acted on by whatever shows it.
package escape

import (
	"strconv"
	"strings"
	"unicode"
)

// Text escapes whatever a terminal would act on.
func Text(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Cell is Text for a CSV file. What a spreadsheet would take for a formula gets the apostrophe that marks text.
func Cell(text string) string {
	text = Text(text)
	if strings.IndexAny(strings.TrimSpace(text), "=+-@'＝＋－＠") == 0 {
		return "'" + text
	}
	return text
}

// FromCell takes that apostrophe off again.
func FromCell(cell string) string { return strings.TrimPrefix(cell, "'") }
