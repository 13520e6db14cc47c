package metrics

import (
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"gofetch/internal/diagnose/advise"
	"gofetch/internal/protocol"
	"gofetch/internal/stats"
)

// serve answers until the listener is closed. It shows numbers only: other users can reach a port, and
// commands and paths are not theirs to see.
func serve(listener net.Listener, r *Recorder) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{r, fields()})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	server := http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10}
	_ = server.Serve(listener) // it always ends with an error
}

type collector struct {
	recorder *Recorder
	fields   []field
}

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	total := c.recorder.read()
	c.recorder.mu.Lock()
	window := c.recorder.window.Status
	c.recorder.mu.Unlock()

	send := func(name, help string, kind prometheus.ValueType, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("gofetch_"+name, help, nil, labels), kind, value)
	}
	for _, f := range c.fields {
		switch {
		case f.name == "fetch_seconds": // the histogram has it
		case f.kind == sum:
			send(f.name+"_total", f.help, prometheus.CounterValue, f.get(&total), nil)
		case f.kind == level:
			send(f.name, f.help, prometheus.GaugeValue, f.get(&total), nil)
		case f.kind == rate:
			send(f.name, f.help, prometheus.GaugeValue, f.get(&window), prometheus.Labels{"over": "window"})
			send(f.name, f.help, prometheus.GaugeValue, f.get(&total), prometheus.Labels{"over": "run"})
		default:
			send(f.name, f.help, prometheus.UntypedValue, f.get(&total), nil)
		}
	}
	for over, status := range map[string]stats.Status{"window": window, "run": total} {
		verdict := advise.Judge(status)
		send("job_gain", "How many times longer the job would take without GoFetch, or 0 if that is not known.", prometheus.GaugeValue, verdict.JobGain, prometheus.Labels{"over": over})
		for _, bound := range advise.Bounds() {
			is := 0.0
			if bound == verdict.Bound {
				is = 1
			}
			send("bound", "1 for what limits the job.", prometheus.GaugeValue, is, prometheus.Labels{"over": over, "by": string(bound)})
		}
	}
	buckets, count := map[float64]uint64{}, uint64(0)
	for i, n := range total.Latencies {
		if count += uint64(n); i%protocol.BucketsPerDoubling == 0 && i < len(total.Latencies)-1 {
			buckets[protocol.Bound(i)] = count
		}
	}
	histogram := prometheus.NewDesc("gofetch_fetch_seconds", "Time of each fetch that read from the source.", nil, nil)
	out <- prometheus.MustNewConstHistogram(histogram, count, total.FetchSeconds, buckets)
}
