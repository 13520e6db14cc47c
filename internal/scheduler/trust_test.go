package scheduler

import (
	"testing"
	"time"
)

func TestTrustIsEarned(t *testing.T) {
	const year, revalidate = 365 * 24 * time.Hour, time.Minute
	for name, c := range map[string]struct {
		in   evidence
		want time.Duration
	}{
		"long still":                      {evidence{written: year, touched: year}, revalidate},
		"long still, among changes":       {evidence{written: year, touched: year, amongChanges: true, planned: true}, 0},
		"a result from a minute ago":      {evidence{written: time.Minute, touched: time.Minute}, 0},
		"from a clock that is hours slow": {evidence{written: 12 * time.Hour, touched: 12 * time.Hour}, 0},
		"from a clock that is fast":       {evidence{written: -time.Hour, touched: -time.Hour, bulk: true, guessed: true}, 0},
		"one of many young results":       {evidence{written: time.Minute, touched: time.Minute, bulk: true}, 0},
		"one file with its old time":      {evidence{written: year, touched: time.Minute}, 0},
		"a dataset just unpacked":         {evidence{written: year, touched: 80 * time.Second, bulk: true}, 10 * time.Second},
		"just written, and planned":       {evidence{written: 3 * time.Second, touched: 3 * time.Second, bulk: true, planned: true}, time.Second},
		"an hour old, and planned":        {evidence{written: time.Hour, touched: time.Hour, bulk: true, planned: true}, revalidate},
		"one of a few results, planned":   {evidence{written: time.Hour, touched: time.Hour, planned: true}, 0},
		"one unpacked file, planned":      {evidence{written: year, touched: 80 * time.Second, planned: true}, 10 * time.Second},
		"young, planned, but read since":  {evidence{written: time.Hour, touched: time.Hour, bulk: true, planned: true, spent: true}, 0},
		"guessed for its first open":      {evidence{written: 80 * time.Second, touched: 80 * time.Second, guessed: true, unopened: true}, 10 * time.Second},
		"guessed for a further round":     {evidence{written: 80 * time.Second, touched: 80 * time.Second, guessed: true}, 0},
	} {
		if got := trustOf(c.in, revalidate); got != c.want {
			t.Errorf("%s: trusted for %v, want %v", name, got, c.want)
		}
		if got := trustOf(c.in, 0); got != 0 {
			t.Errorf("%s: trusted for %v with --revalidate 0", name, got)
		}
	}
}
