package metrics

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gofetch/internal/stats"
)

func reading(second int, hits int64) Reading {
	r := Reading{At: time.Unix(int64(second), 0)}
	r.Command, r.Totals = `=a,"b";c`, stats.Totals{Hits: hits, Late: hits / 4, WaitSeconds: float64(second) / 4}.Since(stats.Totals{})
	return r
}

func written(t testing.TB) string {
	path, rows := filepath.Join(t.TempDir(), "m.csv"), make(chan [2]Reading, 2)
	rows <- [2]Reading{reading(0, 0), reading(1, 40)}
	rows <- [2]Reading{reading(1, 40), reading(3, 100)}
	close(rows)
	if err := writeRows(path, time.Unix(0, 0), rows); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	return string(text)
}

func TestCSVReadsBackHoweverItWasSaved(t *testing.T) {
	text := written(t)
	european := strings.NewReplacer(`a,""`, `a,""`, ",", ";", ".", ",").Replace(text)
	for name, saved := range map[string]string{
		"as written": text, "on Windows": "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), "with decimal commas": european, "with a title": "Run 7\n\n" + text + ",,\n",
	} {
		got, err := ReadCSV(strings.NewReader(saved))
		if s := got.Status; err != nil || s.Opens != 125 || s.HitRate != 0.8 || s.WaitSeconds != 0.75 || s.Command != `=a,"b";c` || got.Seconds != 3 {
			t.Fatalf("%s: got %+v, %v", name, got, err)
		}
		if len(got.Timeline) != 2 || got.Timeline[1].OpensPerSecond != 37.5 {
			t.Errorf("%s: got %+v", name, got.Timeline)
		}
	}
}

func TestRowsLeaveTheJobsOwnOutput(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	rows := make(chan [2]Reading, 1)
	rows <- [2]Reading{reading(0, 0), reading(1, 40)}
	close(rows)
	before := os.Stdout
	os.Stdout = log
	fmt.Println("the job's line")
	err = writeRows(fmt.Sprint("/dev/fd/", log.Fd()), time.Unix(0, 0), rows)
	os.Stdout = before
	if got, _ := os.ReadFile(log.Name()); err != nil || !bytes.HasPrefix(got, []byte("the job's line\nversion,")) {
		t.Errorf("the log starts with %.40q, %v", got, err)
	}
}

func TestALongCommandIsCut(t *testing.T) {
	now := reading(1, 40)
	now.Command = "x" + strings.Repeat("é", lineLimit)
	if got := row(nil, now.At, now, Window{}); got[len(got)-1] != now.Command[:commandLimit-1]+"..." {
		t.Errorf("got %d bytes", len(got[len(got)-1]))
	}
}

func TestATimelineIsBoundedAndLosesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var history timeline
		length := rapid.IntRange(1, 1500).Draw(t, "length")
		for second := range length {
			history.add(reading(second, int64(4*second)))
		}
		points := history.points(reading(length, int64(4*length)))
		if len(points) > timelineLimit || len(points) < min(length, timelineLimit/2)-1 || points[len(points)-1].Seconds != float64(length) {
			t.Fatalf("%d points", len(points))
		}
		for _, p := range points {
			if p.OpensPerSecond != 5 {
				t.Fatalf("got %+v", p)
			}
		}
	})
}

func FuzzReadCSV(f *testing.F) {
	f.Add([]byte(written(f)))
	f.Add([]byte("version;window_seconds;opens\n1;0,5;NaN\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got, err := ReadCSV(bytes.NewReader(text)); err == nil && (math.IsNaN(got.Seconds) || len(got.Timeline) == 0) {
			t.Errorf("got %+v", got)
		}
	})
}
