package idtrace

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// layout says where a text's ids are.
type layout struct {
	separator byte
	id, table int // cells from 0; table is -1 without one
	width     int // the most cells that a line may have
	guessed   bool
	header    []byte
}

var (
	numeric   = regexp.MustCompile(`^[-+]?\.?\d`)
	missing   = regexp.MustCompile(`(?i)^(nan|na|n/a|null|none|inf)$`)
	idName    = regexp.MustCompile(`(?i)^(ids?|row|row[ _]?id|index|indices|key|item|item[ _]?id)$`)
	total     = regexp.MustCompile(`(?i)^(grand |sub)?totals?:?$`)
	tableName = regexp.MustCompile(`(?i)^(emb(edding)?[ _-]?)?table`)
)

// cellsOf splits a line on its own, without reading on.
func cellsOf(line []byte, separator byte) []string {
	if bytes.Count(line, []byte{'"'})%2 == 1 {
		line = append(bytes.Clone(line), '"')
	}
	cells, _ := new(lines).split(line, separator)
	names := make([]string, len(cells))
	for i, cell := range cells {
		names[i] = string(cell)
	}
	return names
}

// findLayout decides whether line is the first request, and if so how to read it and the rest.
// Header is the line before it, if any.
func findLayout(header, line []byte, options Options) (*layout, error) {
	if bytes.IndexByte(line, 0) >= 0 {
		return nil, errors.New("this is not text, .npy or .pt, plain or gzipped")
	}
	shape := &layout{separator: separatorOf(line), table: -1, header: header}
	cells := cellsOf(line, shape.separator)
	names := namesFor(header, cells, shape.separator)
	shape.width = max(len(cells), len(names))
	isFirst := isRequest(cells, names)

	if number, err := strconv.Atoi(options.Column); err == nil {
		isFirst = isFirst || number > 1 && number <= len(cells) && numeric.MatchString(cells[number-1])
	} else if options.Column != "" {
		// A title may have the name among its words, but no request follows it.
		if separator, named := namedBy(header, options.Column); named != nil && (separator != spaces || len(named) == 1 || isFirst) {
			shape.separator, shape.width, names, isFirst = separator, len(named), named, true
		} else if _, named := namedBy(line, options.Column); named != nil {
			isFirst = false
		}
	}
	switch {
	case !isFirst:
		return nil, nil
	case options != Options{}:
		return shape, shape.choose(names, options)
	case len(names) == 1:
		shape.width = 1 // so that "1,234" under "id" is not taken for a pair
		return shape, nil
	case shape.findNamed(names, cells):
		return shape, nil
	case shape.separator == '\t' && names == nil:
		shape.separator = spaces
	}
	return shape, shape.guess(names)
}

// namesFor gives the names that header has for a line's cells, or nil if it can only be a title.
func namesFor(header []byte, cells []string, separator byte) []string {
	if header == nil {
		return nil
	}
	if whole := strings.Trim(string(header), "\" \t,;"); idName.MatchString(whole) || separator == spaces && len(cells) == 1 {
		return []string{whole}
	}
	names := cellsOf(header, separator)
	if len(names) < len(cells) || separator == spaces && len(names) > len(cells) {
		return nil
	}
	return names
}

// namedBy gives the separator and the cells of line if it is a header with that column.
func namedBy(line []byte, column string) (separator byte, names []string) {
	if line == nil {
		return 0, nil
	}
	separator = separatorOf(line)
	if sameName(string(line), column) {
		return separator, []string{column}
	}
	if names = cellsOf(line, separator); !slices.ContainsFunc(names, func(name string) bool { return sameName(name, column) }) {
		return 0, nil
	}
	return separator, names
}

func sameName(a, b string) bool { return strings.EqualFold(strings.TrimSpace(a), strings.TrimSpace(b)) }

// isRequest tells requests from headings. What starts like a number, or stands under a header, is a
// request, so that a broken first one is reported and not skipped.
func isRequest(cells, names []string) bool {
	switch {
	case len(cells) == 0:
		return false
	case numeric.MatchString(cells[0]) || missing.MatchString(cells[0]) || spreadsheetError.MatchString(cells[0]):
		return true
	case len(names) == 1:
		return idName.MatchString(names[0]) && !idName.MatchString(cells[0])
	}
	return names != nil && !strings.HasSuffix(cells[0], ":") && slices.ContainsFunc(cells, numeric.MatchString)
}

// findNamed takes a column named like an id, and any named like a table, if no other holds a number.
func (shape *layout) findNamed(names, cells []string) bool {
	id, table := slices.IndexFunc(names, idName.MatchString), slices.IndexFunc(names, tableName.MatchString)
	for i, cell := range cells {
		if id < 0 || numeric.MatchString(cell) != (i == id || i == table) {
			return false
		}
	}
	shape.id, shape.table = id, table
	return true
}

// guess takes one column as ids and two as tables and ids, unless their names say otherwise.
func (shape *layout) guess(names []string) error {
	first := 0
	if len(names) > 1 && names[0] == "" {
		first = 1 // the index column of pandas and R
	}
	switch columns := shape.width - first; {
	case columns == 1:
		shape.id = first
	case columns == 2 && (names == nil || names[first] == "0" && names[first+1] == "1"):
		shape.table, shape.id, shape.guessed = first, first+1, true
	case columns == 2 && tableName.MatchString(names[first]):
		shape.table, shape.id = first, first+1
	case columns == 2 && tableName.MatchString(names[first+1]):
		shape.table, shape.id = first+1, first
	default:
		return fmt.Errorf("it has %s; choose the ids with --column, and any table with --table-column", shape.describe(names))
	}
	return nil
}

func (shape *layout) choose(names []string, options Options) (err error) {
	if options.Column == "" {
		return errors.New("--table-column needs --column as well")
	}
	if shape.id, err = shape.column(names, options.Column); err != nil || options.TableColumn == "" {
		return err
	}
	if shape.table, err = shape.column(names, options.TableColumn); err == nil && shape.table == shape.id {
		err = errors.New("--column and --table-column are the same column")
	}
	return err
}

func (shape *layout) column(names []string, wanted string) (int, error) {
	matches := func(name string) bool { return sameName(name, wanted) }
	if at := slices.IndexFunc(names, matches); at >= 0 {
		if slices.ContainsFunc(names[at+1:], matches) {
			return 0, fmt.Errorf("several columns are named %q; choose one by its number", wanted)
		}
		return at, nil
	}
	if number, err := strconv.Atoi(wanted); err == nil && number >= 1 && number <= shape.width {
		return number - 1, nil
	}
	return 0, fmt.Errorf("there is no column %q: it has %s, numbered from 1", wanted, shape.describe(names))
}

func (shape *layout) describe(names []string) string {
	if names == nil {
		return fmt.Sprintf("%d unnamed columns", shape.width)
	}
	return fmt.Sprintf("the columns %.40q", names[:min(len(names), 50)])
}
