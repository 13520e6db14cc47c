package trace

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// timeLayout has a fixed width, so that times sort as text.
const timeLayout = "2006-01-02T15:04:05.000000000Z"

func formatTime(a *Access) string { return time.Unix(0, a.Time).UTC().Format(timeLayout) }

// Exporter writes accesses as text.
type Exporter interface {
	Write(*Access) error
	Flush() error
}

type csvExporter struct{ out *csv.Writer }

// CSV writes a header and then a row for each access. Numbers that are not known stay empty.
func CSV(w io.Writer) Exporter {
	out := csv.NewWriter(w)
	_ = out.Write([]string{"run", "time", "pid", "thread", "rank", "worker", "epoch", "kind", "path", "offset", "length"}) // Flush reports it
	return csvExporter{out}
}

func (c csvExporter) Write(a *Access) error {
	return c.out.Write([]string{cell(a.Run), formatTime(a), cell(a.PID), cell(a.Thread), cell(a.Rank), cell(a.Worker), cell(a.Epoch),
		inert(a.Kind), inert(a.Path), cell(a.Offset), cell(a.Length)})
}

func (c csvExporter) Flush() error {
	c.out.Flush()
	return c.out.Error()
}

func cell[N int32 | int64](n N) string {
	if n < 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}

// inert keeps a spreadsheet from taking text for a formula. The paths that GoFetch records start with "/".
func inert(text string) string {
	if text != "" && strings.ContainsRune("=+-@\t\r", rune(text[0])) {
		return "'" + text
	}
	return text
}

type jsonExporter struct{ out *json.Encoder }

// JSONLines writes an object a line. A path that is not UTF-8 also comes exactly, in base64.
func JSONLines(w io.Writer) Exporter {
	out := json.NewEncoder(w)
	out.SetEscapeHTML(false)
	return jsonExporter{out}
}

func (j jsonExporter) Write(a *Access) error {
	var exact []byte
	if !utf8.ValidString(a.Path) {
		exact = []byte(a.Path)
	}
	return j.out.Encode(struct {
		Run    int64  `json:"run"`
		Time   string `json:"time"`
		PID    int32  `json:"pid"`
		Thread int32  `json:"thread"`
		Rank   any    `json:"rank"`
		Worker any    `json:"worker"`
		Epoch  any    `json:"epoch"`
		Kind   string `json:"kind"`
		Path   string `json:"path"`
		Exact  []byte `json:"path_base64,omitempty"`
		Offset any    `json:"offset"`
		Length any    `json:"length"`
	}{a.Run, formatTime(a), a.PID, a.Thread, known(a.Rank), known(a.Worker), known(a.Epoch), a.Kind, a.Path, exact, known(a.Offset), known(a.Length)})
}

func (jsonExporter) Flush() error { return nil }
