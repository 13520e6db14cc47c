package supervisor

import (
	"runtime"
	"syscall"
	"testing"
	"time"
)

func TestAWitnessHasReportedEachSignalOnceItAnswers(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	w := startWitness([]string{"a job", "$(exit)"}, true)
	defer w.stop()
	if !w.sync() {
		t.Fatal("it does not answer")
	}
	for round := range 200 {
		sent := arrival{[]syscall.Signal{syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGXCPU}[round%3], time.Now()}
		if err := w.process.Signal(sent.signal); err != nil {
			t.Fatal(err)
		}
		if !w.sync() || !w.seen.take(sent) || w.seen.take(sent) {
			t.Fatalf("%v was not reported once in round %d", sent.signal, round)
		}
	}
	if w.stop(); w.sync() {
		t.Error("it answers after its end")
	}
}

func TestWhichArrivalsMatch(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		witnessed arrival
		want      bool
	}{
		"before ours":    {arrival{syscall.SIGTERM, now.Add(-witnessMemory)}, true},
		"after ours":     {arrival{syscall.SIGTERM, now.Add(forwardDelay)}, true},
		"long before":    {arrival{syscall.SIGTERM, now.Add(-2 * witnessMemory)}, false},
		"another signal": {arrival{syscall.SIGHUP, now}, false},
	} {
		var seen arrivals
		if seen.add(c.witnessed); seen.take(arrival{syscall.SIGTERM, now}) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}
