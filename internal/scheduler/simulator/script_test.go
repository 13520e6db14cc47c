package simulator

import (
	"flag"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/dustin/go-humanize"
)

var steps = flag.Bool("steps", false, "print each of the scheduler's steps")

func stepLog() io.Writer {
	if *steps {
		return os.Stdout
	}
	return nil
}

// TestScripts runs the files in testdata, which have four commands:
//
//	run       takes a workload, a line for each of its parts, and prints ok or the rule or promise that was broken
//	expect    takes bounds on the last run, such as "bytes <= 120MB" or "time <= 0.5x" of the plain run's, and prints ok or the figures
//	speed     takes at-least=PERCENT of the speed that the last run's job has on local files, and prints ok or the figure
//	notes     prints the last run's lines for the summary
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var last Comparison
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			switch d.Cmd {
			case "run":
				var err error
				last, err = judge(parseWorkload(t, d.Input))
				t.Logf("%s\nplain  %+v\nserved %+v", d.Pos, last.Plain, last.Served)
				if err != nil {
					return err.Error()
				}
				return "ok"
			case "expect":
				return expect(t, last, d.Input)
			case "speed":
				var least int
				d.ScanArgs(t, "at-least", &least)
				percent := int(100 * localTime(t, last.Workload) / last.Served.Time)
				if t.Logf("%d%% of local speed", percent); percent < least {
					return fmt.Sprint(percent, "%")
				}
				return "ok"
			case "notes":
				return strings.Join(last.Served.Notes, "\n")
			}
			return "unknown command " + d.Cmd
		})
	})
}

func judge(w Workload) (Comparison, error) {
	c, err := Compare(w, stepLog())
	if err == nil {
		err = c.Harm()
	}
	return c, err
}

func localTime(t *testing.T, w Workload) time.Duration {
	t.Helper()
	w.Datasets = slices.Clone(w.Datasets)
	for i := range w.Datasets {
		w.Datasets[i].Local = true
	}
	local, err := run(w, false, nil)
	if err != nil {
		t.Fatal(err)
	}
	return local.Time
}

func parseWorkload(t *testing.T, script string) (w Workload) {
	t.Helper()
	w.Machine = Machine{Cache: 4000 * MB, Memory: 1000 * MB, MaxInflight: 256}
	for line := range strings.Lines(script) {
		var part any
		words := strings.Fields(line)
		switch words[0] {
		case "source":
			part = &w.Source
		case "machine":
			part = &w.Machine
		case "dataset":
			w.Datasets = append(w.Datasets, Dataset{})
			part = &w.Datasets[len(w.Datasets)-1]
		case "loader":
			w.Loaders = append(w.Loaders, Loader{Kind: Planned, Workers: 2, Batch: 1, Passes: 1})
			part = &w.Loaders[len(w.Loaders)-1]
		default:
			t.Fatalf("unknown part in %q", line)
		}
		for _, word := range words[1:] {
			name, text, _ := strings.Cut(word, "=")
			set(t, field(t, reflect.ValueOf(part).Elem(), name), text)
		}
	}
	return w
}

var capital = regexp.MustCompile(`\B[A-Z]`)

// scriptName turns FirstByte into first-byte.
func scriptName(name string) string { return strings.ToLower(capital.ReplaceAllString(name, "-$0")) }

func field(t *testing.T, of reflect.Value, name string) reflect.Value {
	t.Helper()
	found := of.FieldByNameFunc(func(other string) bool { return scriptName(other) == name })
	if !found.IsValid() {
		t.Fatalf("%s has no %s", of.Type(), name)
	}
	return found
}

func set(t *testing.T, to reflect.Value, text string) {
	t.Helper()
	var value any
	var err error
	switch to.Interface().(type) {
	case bool:
		value = true
	case int:
		value, err = strconv.Atoi(text)
	case time.Duration:
		value, err = time.ParseDuration(text)
	case Bytes:
		value, err = humanize.ParseBytes(text)
	default:
		value = text
	}
	if err != nil {
		t.Fatal(err)
	}
	to.Set(reflect.ValueOf(value).Convert(to.Type()))
}

// script writes a workload as the run command takes it.
func script(w Workload) string {
	var text strings.Builder
	write := func(part any) {
		value := reflect.ValueOf(part)
		text.WriteString(scriptName(value.Type().Name()))
		for i := range value.NumField() {
			if !value.Field(i).IsZero() {
				fmt.Fprintf(&text, " %s=%v", scriptName(value.Type().Field(i).Name), value.Field(i))
			}
		}
		text.WriteString("\n")
	}
	write(w.Source)
	write(w.Machine)
	for _, d := range w.Datasets {
		write(d)
	}
	for _, l := range w.Loaders {
		write(l)
	}
	return strings.NewReplacer("=true", "", "000000 ", "MB ", "000000\n", "MB\n").Replace(text.String())
}

func expect(t *testing.T, c Comparison, bounds string) string {
	t.Helper()
	var broken []string
	for line := range strings.Lines(bounds) {
		words := strings.Fields(line)
		if len(words) != 3 || words[1] != "<=" && words[1] != ">=" {
			t.Fatalf("%q is no bound", line)
		}
		got, plain := field(t, reflect.ValueOf(c.Served), words[0]), field(t, reflect.ValueOf(c.Plain), words[0])
		var bound float64
		if factor, relative := strings.CutSuffix(words[2], "x"); relative {
			times, err := strconv.ParseFloat(factor, 64)
			if err != nil {
				t.Fatal(err)
			}
			bound = times * float64(plain.Int())
		} else {
			given := reflect.New(got.Type()).Elem()
			set(t, given, words[2])
			bound = float64(given.Int())
		}
		if value := float64(got.Int()); words[1] == "<=" && value > bound || words[1] == ">=" && value < bound {
			broken = append(broken, fmt.Sprintf("%s is %v, and %v in the plain run", words[0], got, plain))
		}
	}
	if len(broken) == 0 {
		return "ok"
	}
	return strings.Join(broken, "\n")
}
