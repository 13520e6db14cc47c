package config

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// Metrics holds the settings for metrics and observing.
type Metrics struct {
	Listen   ListenAddress
	CSV      Path
	Interval Interval
	Observe  bool
}

func defaultMetrics() Metrics { return Metrics{Interval: Interval(time.Second)} }

func (m *Metrics) table() []setting {
	return []setting{
		{"metrics-listen", "metrics.listen", &m.Listen, "serve Prometheus metrics on this port of 127.0.0.1, or at HOST:PORT (default: off)"},
		{"metrics-csv", "metrics.csv", &m.CSV, "write a row of measures to this file for each interval"},
		{"metrics-interval", "metrics.interval", &m.Interval, "length of the measures' window"},
	}
}

// Observing returns the settings with everything turned off that would act on the job's reads.
func (s Settings) Observing() Settings {
	s.Metrics.Observe, s.Learning.Predictor = true, "plan"
	s.CacheSize, s.S3Mounts, s.Decoding, s.Sharing = 0, nil, Decoding{}, defaultSharing()
	return s
}

// ListenAddress is HOST:PORT, or empty.
type ListenAddress string

// Set reads a port, with or without a host. With none it is loopback: other machines have to be let in by name.
func (a *ListenAddress) Set(text string) error {
	hostPort := strings.TrimSpace(text)
	if !strings.Contains(hostPort, ":") {
		hostPort = ":" + hostPort
	}
	host, port, err := net.SplitHostPort(hostPort)
	if _, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil {
		return fmt.Errorf("%q is not an address; write a port such as 9400, or HOST:PORT such as 0.0.0.0:9400", text)
	}
	if host == "" {
		host = "127.0.0.1"
	}
	*a = ListenAddress(net.JoinHostPort(host, port))
	return nil
}

func (a *ListenAddress) String() string { return string(*a) }

// Type names the value in help texts.
func (*ListenAddress) Type() string { return "address" }

// Interval is the time between two readings.
type Interval time.Duration

// Set reads a length of time from 100 ms to an hour.
func (i *Interval) Set(text string) error {
	var d Duration
	if err := d.Set(text); err != nil {
		return err
	}
	if time.Duration(d) < 100*time.Millisecond || time.Duration(d) > time.Hour {
		return fmt.Errorf("%q is not from 100ms to 1h", text)
	}
	*i = Interval(d)
	return nil
}

func (i *Interval) String() string { return time.Duration(*i).String() }

// Type names the value in help texts.
func (*Interval) Type() string { return "time" }
