package metrics

import (
	"bufio"
	_ "embed" // for first_columns.txt
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"gofetch/internal/atomicfile"
	"gofetch/internal/diagnose/advise"
	"gofetch/internal/escape"
	"gofetch/internal/stats"
)

const (
	csvVersion  = "1"
	totalPrefix = "total_"
	lineLimit   = 1 << 20
	// commandLimit is in bytes. Every row repeats the command, which a glob can make very long.
	commandLimit = 1024
)

// column is a field's value in a window, or in the run so far.
type column struct {
	field
	total bool
}

// firstColumns names the numbers that version 1 began with. They keep their places, and later ones follow them.
//
//go:embed first_columns.txt
var firstColumns string

// columns has every field's window. Sums add up to their totals, so only the others come twice.
func columns() (all []column) {
	for _, f := range fields() {
		all = append(all, column{f, false})
	}
	for _, f := range fields() {
		if f.kind == rate || f.kind == part {
			f.name = totalPrefix + f.name
			all = append(all, column{f, true})
		}
	}
	first := strings.Fields(firstColumns)
	place := func(c column) int {
		if at := slices.Index(first, c.name); at >= 0 {
			return at
		}
		return len(first)
	}
	slices.SortStableFunc(all, func(a, b column) int { return place(a) - place(b) })
	return all
}

// writeRows makes the file when its first row is due, and writes each row whole, so that a killed run leaves a good file.
func writeRows(path string, began time.Time, rows <-chan [2]Reading) (err error) {
	var file *os.File
	var out *csv.Writer
	all := columns()
	for ends := range rows {
		if out == nil {
			if file, err = atomicfile.InPlace(path); err != nil {
				continue
			}
			out = csv.NewWriter(bufio.NewWriterSize(file, 1<<16))
			header := []string{"version", "time", "seconds", "window_seconds", "bound", totalPrefix + "bound"}
			for _, c := range all {
				header = append(header, c.name)
			}
			_ = out.Write(append(header, "command")) // Error reports it
		}
		_ = out.Write(row(all, began, ends[1], ends[1].Since(ends[0])))
		out.Flush()
	}
	if out == nil {
		return err
	}
	return errors.Join(out.Error(), file.Close())
}

func row(all []column, began time.Time, now Reading, w Window) []string {
	number := func(x float64) string { return strconv.FormatFloat(math.Round(x*1e6)/1e6, 'f', -1, 64) }
	cells := []string{
		csvVersion, now.At.UTC().Format("2006-01-02T15:04:05.000Z"), number(now.At.Sub(began).Seconds()), number(w.Length),
		string(advise.Judge(w.Status).Bound), string(advise.Judge(now.Status).Bound),
	}
	for _, c := range all {
		status := &w.Status
		if c.total {
			status = &now.Status
		}
		cells = append(cells, number(c.get(status)))
	}
	command := now.Command
	if len(command) > commandLimit {
		command = strings.ToValidUTF8(command[:commandLimit], "") + "..."
	}
	return append(cells, escape.Cell(command))
}

// ErrNotMetrics means that a file is not one that --metrics-csv wrote.
var ErrNotMetrics = errors.New("it has no header line with the columns window_seconds and opens")

// Recording is a run as its CSV file tells it.
type Recording struct {
	Status   stats.Status
	Seconds  float64
	Timeline []Point
}

// ReadCSV reads what --metrics-csv wrote, also after a spreadsheet has saved it again.
func ReadCSV(from io.Reader) (Recording, error) {
	lines := bufio.NewScanner(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, lineLimit)
	var t *table
	var history timeline
	total := Reading{}
	history.add(total)
	for number := 1; lines.Scan(); number++ {
		var err error
		switch line := lines.Text(); {
		case t == nil:
			if t = findHeader(line); t == nil && number > 20 {
				return Recording{}, ErrNotMetrics
			}
		case strings.Trim(line, ",;|\t\" ") != "":
			if err = t.addRow(line, &total); err != nil {
				return Recording{}, fmt.Errorf("line %d: %w", number, err)
			}
			history.add(total)
		}
	}
	switch {
	case lines.Err() != nil:
		return Recording{}, fmt.Errorf("%w: %w", ErrNotMetrics, lines.Err())
	case t == nil:
		return Recording{}, ErrNotMetrics
	case total.At.IsZero():
		return Recording{}, errors.New("it has no rows")
	}
	return Recording{total.Status, total.At.Sub(time.Time{}).Seconds(), history.points(total)}, nil
}

// table is a file's own arrangement of the columns.
type table struct {
	comma   rune
	names   []string
	columns []column
}

func (t *table) split(line string) ([]string, error) {
	reader := csv.NewReader(strings.NewReader(line))
	reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = t.comma, true, t.comma != '\t'
	cells, err := reader.Read()
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells, err
}

func findHeader(line string) *table {
	for _, comma := range ",;\t|" {
		t := &table{comma: comma, columns: columns()}
		t.names, _ = t.split(strings.ToLower(line)) // what cannot be split is no header
		if slices.Contains(t.names, "window_seconds") && slices.Contains(t.names, "opens") {
			return t
		}
	}
	return nil
}

func (t *table) addRow(line string, total *Reading) error {
	cells, err := t.split(line)
	if err != nil {
		return err
	}
	cell := map[string]string{}
	for i, name := range t.names {
		if i < len(cells) {
			cell[name] = cells[i]
		} else if name != "" && name != "command" {
			return fmt.Errorf("it ends before the column %s; delete the line if it was cut off", name)
		}
	}
	number := func(name string) float64 {
		text, present := cell[name]
		if t.comma == ';' && !strings.Contains(text, ".") {
			text = strings.Replace(text, ",", ".", 1) // semicolons come with decimal commas
		}
		x, bad := strconv.ParseFloat(text, 64)
		if present && (bad != nil || !(math.Abs(x) < 1e15)) {
			err, x = fmt.Errorf("%s is %q, which is not a plain number", name, cell[name]), 0
		}
		return x
	}
	if version := number("version"); version != 1 && err == nil {
		return fmt.Errorf("its version is %q, and this GoFetch reads version %s", cell["version"], csvVersion)
	}
	length := number("window_seconds")
	if length < 0 || length > 1e7 {
		return fmt.Errorf("window_seconds is %g", length)
	}
	total.At, total.Command = total.At.Add(time.Duration(length*float64(time.Second))), escape.FromCell(cell["command"])
	for _, c := range t.columns {
		if c.kind == sum {
			c.set(&total.Status, c.get(&total.Status)+number(c.name))
		} else if c.kind == level || c.total {
			c.set(&total.Status, number(c.name))
		}
	}
	return err
}
