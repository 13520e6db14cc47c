package idtrace

import (
	"bytes"
	"fmt"
	"io"
)

// heading is a line before the first request: a title or the header.
type heading struct {
	number int
	text   []byte
}

func readText(input io.Reader, options Options, b *builder) error {
	text := newLines(input)
	var headings []heading
	var shape *layout
	for line, ok := text.next(); ok; line, ok = text.next() {
		number := text.number
		var err error
		if shape == nil {
			if shape, err = findLayout(lastOf(headings), line, options); shape != nil || err != nil {
				noteHeadings(b, headings)
			} else if headings = append(headings, heading{number, bytes.Clone(line)}); len(headings) > MaxPreamble {
				break
			}
		}
		if shape != nil && err == nil {
			err = shape.read(text, line, b)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	switch {
	case text.err() != nil:
		return text.err()
	case shape == nil && len(headings) > 1:
		second := headings[1]
		return fmt.Errorf("line %d: %.40q holds no id, nor does any of the first %d lines; "+
			"ids are whole numbers, and --column chooses among several columns",
			second.number, second.text, len(headings))
	case shape != nil && shape.guessed:
		return b.checkGuessedTables()
	}
	return nil
}

func lastOf(headings []heading) []byte {
	if len(headings) == 0 {
		return nil
	}
	return headings[len(headings)-1].text
}

func noteHeadings(b *builder, headings []heading) {
	if len(headings) > 1 {
		last := headings[len(headings)-1]
		b.note("took everything up to line %d, %.40q, for titles and a header", last.number, last.text)
	}
}

func (shape *layout) read(text *lines, line []byte, b *builder) error {
	if shape.width == 1 {
		if id, ok := parseDigits(line); ok {
			return b.add(id)
		}
	}
	if bytes.Equal(line, shape.header) {
		return nil // repeated where files were joined
	}
	separator := shape.separator
	if shape.width == 1 && separator == spaces && bytes.ContainsAny(line, ",;") {
		separator = separatorOf(line)
	}
	cells, err := text.split(line, separator)
	switch {
	case err != nil:
		return err
	case len(cells) > shape.width && (shape.header != nil || shape.width <= 2):
		return fmt.Errorf("it has %d cells, where the trace began with %d", len(cells), shape.width)
	case shape.id > 0 && len(cells) > 0 && len(cells[0]) > 0 && cells[0][0] > '9' && total.Match(cells[0]):
		return fmt.Errorf("%q marks a sum, not a request; remove the line", cells[0])
	case len(cells) <= shape.id || len(cells) <= shape.table:
		return fmt.Errorf("%.40q has no column %d", line, max(shape.id, shape.table)+1)
	}
	id, err := parseNumber(cells[shape.id])
	if err != nil {
		return err
	}
	if shape.table < 0 {
		return b.add(id)
	}
	table, err := parseNumber(cells[shape.table])
	if err != nil {
		return fmt.Errorf("table %w", err)
	}
	return b.addRow(table, id)
}
