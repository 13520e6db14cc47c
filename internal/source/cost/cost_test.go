package cost

import (
	"encoding/json"
	"math"
	"testing"
	"time"
)

const ms = time.Millisecond

func near(got, want float64) bool { return math.Abs(got-want) <= 0.1*want }

// A server takes 4 ms a read and makes four at once. The engine begins with two in flight and goes on with 64.
func TestQueueingAndNoiseAreNotTakenForTheSourcesCost(t *testing.T) {
	var m Meter
	now := time.Second
	for round := range 40 {
		inFlight := 64
		if round < 4 {
			inFlight = 2
		}
		var requests []Request
		for range inFlight {
			requests = append(requests, m.Begin(Read, now))
		}
		for i, r := range requests {
			m.End(r, now+time.Duration(i/4+1)*4*ms, 10_000, false)
		}
		now += time.Duration((inFlight+3)/4) * 4 * ms
		m.End(m.Begin(Read, now), now+300*time.Microsecond, 10_000, false) // from memory, on a busy machine
		now += ms
	}
	c := m.Costs(false)
	if !near(c.Read(10_000), 0.004) || !near(c.MostReads, 1000) {
		t.Errorf("%+v", c)
	}
}

func TestSmallFilesThatWereInMemoryWouldHaveBeenForTheJobToo(t *testing.T) {
	var m Meter
	for i := range time.Duration(100) {
		began := time.Second + 20*i*ms
		m.End(m.Begin(ReadSmall, began), began+i%2*10*ms+time.Microsecond, 1000, false)
	}
	if c := m.Costs(false); !near(c.Read(1000), 0.005) || c.MostReads != 0 {
		t.Errorf("%+v", c)
	}
}

func TestABuffersBurstsAreNotTakenForTheStreamsSpeed(t *testing.T) {
	var m Meter
	var run Run
	now := time.Second
	for i := range 65 {
		took := 10 * time.Microsecond
		if i%8 == 0 {
			took = 20 * ms
		}
		run.Read(&m, now, now+took, 125_000, i == 64)
		now += took
	}
	if c := m.Costs(true); !near(c.Stream, 50e6) {
		t.Errorf("%+v", c)
	}
}

func TestReadsHaveNoPriceUntilOneIsMeasured(t *testing.T) {
	c := Costs{Lookup: 0.002}
	if seconds, known := c.Price(Requests{Lookups: 10, Missing: 5}); !near(seconds, 0.03) || !known {
		t.Error(seconds, known)
	}
	if _, known := c.Price(Requests{Reads: 1, ReadBytes: 1}); known {
		t.Error("a read was priced")
	}
}

func FuzzStoredCosts(f *testing.F) {
	f.Add(`{"lookup":0.002,"reads":[{"bytes":4096,"seconds":0.004},{"bytes":524288,"seconds":0.009}],"most_reads":900,"most_bytes":1e8}`)
	f.Fuzz(func(t *testing.T, text string) {
		var c Costs
		if json.Unmarshal([]byte(text), &c) != nil || !c.Valid() {
			return
		}
		for _, bytes := range []float64{1, 1e5, 1e9} {
			r := Requests{Lookups: 1, Reads: 1, ReadBytes: bytes, FollowingBytes: bytes}
			if seconds, _ := c.Price(r); !(seconds >= 0 && seconds+c.Least(r) < math.Inf(1)) {
				t.Errorf("%+v prices %+v at %g", c, r, seconds)
			}
		}
	})
}

func TestOneBurstDoesNotReplaceTheCostsOfASourceThatQueues(t *testing.T) {
	earlier := Costs{Reads: []Point{{500, 0.006}}, MostReads: 160, MostBytes: 8e4}
	burst := Costs{Reads: []Point{{500, 0.07}}}
	if c := burst.Or(earlier); c.Read(500) != 0.006 || c.MostReads != 160 {
		t.Errorf("after a burst: %+v", c)
	}
	if c := (Costs{Reads: earlier.Reads}).Or(earlier); c.MostReads != 160 {
		t.Errorf("after a few lone reads: %+v", c)
	}
	if c := (Costs{Reads: earlier.Reads, seenReads: 1000}).Or(earlier); c.MostReads != 0 {
		t.Errorf("after the source has given more: %+v", c)
	}
	earlier.MostReads = 0
	if c := burst.Or(earlier); c.Read(500) != 0.07 {
		t.Errorf("after the source has slowed: %+v", c)
	}
}

// These are the first lookups of four runs on an rclone mount. Nine were in a folder that it had listed; the server takes 33 ms.
func TestAnswersFromMemoryThatWereStretchedAreNotTheServers(t *testing.T) {
	for _, first := range [][]float64{
		{0.2, 0.6, 0.4, 0.5, 2.1, 0.6, 0.3, 0.3, 2.2, 36, 37, 55.4, 55.7, 35.3, 32, 31.4},
		{0.3, 0.7, 0.7, 0.4, 1, 0.7, 0.5, 0.4, 0.8, 34.4, 46, 32.9, 47.1, 31.5, 35.6, 31.7},
		{0.5, 0.5, 2.1, 2.2, 2.6, 0.4, 1.1, 0.5, 0.9, 51.3, 15.9, 37.8, 17, 32.5, 33, 33.2},
		{0.5, 0.5, 2.1, 2.2, 2.6, 2.4, 1.1, 0.5, 0.9, 51.3, 32.9, 37.8, 34, 32.5, 33, 33.2},
	} {
		var m Meter
		for _, took := range first {
			m.Saw(Lookup, time.Duration(took*float64(ms)))
		}
		for i := range time.Duration(200) {
			m.Saw(Lookup, (32+i%10)*ms)
		}
		if got := m.Costs(false).Lookup; !near(got, 0.033) {
			t.Errorf("%v: %v", first, got)
		}
	}
}

func TestAQuickServerIsKnownByItsFirstAnswersBesideThoseFromMemory(t *testing.T) {
	var m Meter
	for i := range time.Duration(keptFirst) {
		m.Saw(Lookup, 200*time.Microsecond+min(i%3, 1)*2*ms)
	}
	for range 200 {
		m.Saw(Lookup, 30*ms)
	}
	if got := m.Costs(false).Lookup; !near(got, 0.0022) {
		t.Error(got)
	}
}
