package metrics

import (
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/stats"
)

// closePatience is how long a CSV file on a hung mount may delay the end of a run.
const closePatience = time.Second

// Recorder reads one board. It lives in the supervisor, so that an engine's restart leaves no gap.
type Recorder struct {
	settings config.Metrics
	listener net.Listener
	read     func() stats.Status
	rows     chan [2]Reading // a window's two ends
	stop     chan struct{}
	written  chan error

	mu       sync.Mutex
	timeline timeline
	last     Reading
	window   Window
}

// NewRecorder takes the port, if there is to be one, so that a failure comes before the job starts.
func NewRecorder(settings config.Metrics) (*Recorder, error) {
	r := &Recorder{settings: settings}
	if settings.Listen != "" {
		var err error
		if r.listener, err = net.Listen("tcp", string(settings.Listen)); err != nil {
			return nil, fmt.Errorf("cannot serve metrics: %w; give --metrics-listen another port, or 0 for any", err)
		}
	}
	return r, nil
}

// URL is where the metrics are served, or empty.
func (r *Recorder) URL() string {
	if r.listener == nil {
		return ""
	}
	return "http://" + r.listener.Addr().String() + "/metrics"
}

// Start begins to read.
func (r *Recorder) Start(read func() stats.Status) {
	r.read, r.stop = read, make(chan struct{})
	r.last = Reading{time.Now(), read()}
	r.last.Totals = stats.Totals{} // whatever has happened already belongs to the first window
	r.timeline.add(r.last)
	if r.settings.CSV != "" {
		r.rows, r.written = make(chan [2]Reading, 256), make(chan error, 1)
		began := r.last.At
		go func() { r.written <- writeRows(string(r.settings.CSV), began, r.rows) }()
	}
	if r.listener != nil {
		go serve(r.listener, r)
	}
	go func() {
		for ticks := time.Tick(time.Duration(r.settings.Interval)); ; {
			select {
			case <-ticks:
				r.step()
			case <-r.stop:
				return
			}
		}
	}()
}

func (r *Recorder) step() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := Reading{time.Now(), r.read()}
	r.timeline.add(now)
	r.window = now.Since(r.last)
	if r.rows != nil {
		if len(r.rows) >= cap(r.rows)-1 {
			return // the file is stuck, and the next row that fits will cover this window too
		}
		r.rows <- [2]Reading{r.last, now}
	}
	r.last = now
}

// Stop takes a last reading, and returns the timeline and whatever went wrong with the CSV file.
func (r *Recorder) Stop() ([]Point, error) {
	if r.listener != nil {
		_ = r.listener.Close()
	}
	if r.read == nil {
		return []Point{}, nil
	}
	r.stop <- struct{}{}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := Reading{time.Now(), r.read()}
	points := r.timeline.points(now)
	if r.rows == nil {
		return points, nil
	}
	r.rows <- [2]Reading{r.last, now}
	close(r.rows)
	select {
	case err := <-r.written:
		return points, err
	case <-time.After(closePatience):
		return points, &os.PathError{Op: "write", Path: string(r.settings.CSV), Err: os.ErrDeadlineExceeded}
	}
}
