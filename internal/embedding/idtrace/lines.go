package idtrace

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lines yields the lines of a text, whatever its byte-order mark and line ends.
type lines struct {
	scanner *bufio.Scanner
	number  int
	fields  [][]byte
}

func newLines(input io.Reader) *lines {
	scanner := bufio.NewScanner(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(make([]byte, 1<<16), MaxLineBytes)
	scanner.Split(splitLines)
	return &lines{scanner: scanner}
}

func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	for i, c := range data {
		switch {
		case c != '\n' && c != '\r':
		case c == '\r' && i+1 == len(data) && !atEOF:
			return 0, nil, nil
		case c == '\r' && i+1 < len(data) && data[i+1] == '\n':
			return i + 2, data[:i], nil
		default:
			return i + 1, data[:i], nil
		}
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// next returns the next line that is not blank, a row of empty cells or a comment. It is valid
// until the next call.
func (l *lines) next() ([]byte, bool) {
	for l.scanner.Scan() && l.scanner.Err() == nil {
		l.number++
		line := l.scanner.Bytes()
		if len(line) > 0 && line[0]-'0' <= 9 {
			return line, true
		}
		line = bytes.TrimPrefix(line, []byte("\ufeff")) // where files were joined
		if content := bytes.TrimLeft(line, " \t\u00a0,;|\"\x1a"); len(content) > 0 && !isComment(line) {
			return line, true
		}
	}
	return nil, false
}

var spreadsheetError = regexp.MustCompile(`^#(N/A|[A-Z/0]+[!?])`)

func isComment(line []byte) bool { return line[0] == '#' && !spreadsheetError.Match(line) }

func (l *lines) err() error {
	if errors.Is(l.scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d bytes; a trace has one request a line", l.number+1, MaxLineBytes)
	}
	return l.scanner.Err()
}

// spaces stands for any run of white space as a separator.
const spaces = ' '

// separatorOf finds what separates a line's cells.
func separatorOf(line []byte) byte {
	var outsideQuotes []byte
	for i, part := range bytes.Split(line, []byte{'"'}) {
		if i%2 == 0 {
			outsideQuotes = append(outsideQuotes, part...)
		}
	}
	best, most := byte(spaces), 0
	for _, candidate := range []byte{'\t', ';', '|', ','} {
		if count := bytes.Count(bytes.TrimRight(outsideQuotes, " \t"), []byte{candidate}); count > most {
			best, most = candidate, count
		}
	}
	return best
}

// split cuts a line into trimmed cells, less any empty ones at its end. They are valid until the next call.
func (l *lines) split(line []byte, separator byte) ([][]byte, error) {
	cells := l.fields[:0]
	switch {
	case separator == spaces && line[0] != '"':
		for cell := range bytes.FieldsSeq(line) {
			cells = append(cells, cell)
		}
	case bytes.IndexByte(line, '"') >= 0:
		record, err := l.splitQuoted(line, separator)
		if err != nil {
			return nil, err
		}
		for _, cell := range record {
			cells = append(cells, bytes.TrimSpace([]byte(cell)))
		}
	default:
		for cell := range bytes.SplitSeq(line, []byte{separator}) {
			cells = append(cells, bytes.TrimSpace(cell))
		}
	}
	for len(cells) > 0 && len(cells[len(cells)-1]) == 0 {
		cells = cells[:len(cells)-1]
	}
	l.fields = cells
	return cells, nil
}

// splitQuoted reads on while a quoted cell spans lines.
func (l *lines) splitQuoted(line []byte, separator byte) ([]string, error) {
	text := bytes.Clone(line)
	opensCell := line[0] == '"' || bytes.Contains(line, []byte{separator, '"'})
	for quotes := bytes.Count(line, []byte{'"'}); opensCell && quotes%2 == 1; {
		if len(text) > MaxLineBytes || !l.scanner.Scan() {
			return nil, errors.New("a quote is opened and never closed")
		}
		l.number++
		text = append(append(text, '\n'), l.scanner.Bytes()...)
		quotes += bytes.Count(l.scanner.Bytes(), []byte{'"'})
	}
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = rune(separator), true, separator != '\t'
	return reader.Read()
}
