package disk

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

// TestChild is the other process of the tests below. It ends when its input does.
func TestChild(t *testing.T) {
	role := os.Getenv("DISK_TEST_ROLE")
	if role == "" {
		t.Skip("run only as a child")
	}
	s := open(t, os.Getenv("DISK_TEST_DIR"), Options{Budget: map[string]int64{"hold": 2 * unit, "churn": 50 * unit}[role]})
	wait := func() error {
		fmt.Println("ready")
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}
	switch role {
	case "lock":
		must(t, s.update(wait))
	case "churn":
		go func() {
			for {
				if lease, _, err := fetch(s, file(rand.IntN(200))); err == nil {
					s.Release(lease)
				}
			}
		}()
		must(t, wait())
	case "hold":
		_, _, err := fetch(s, file("leased"))
		must(t, err)
		_, w, err := s.Acquire(file("claimed"))
		must(t, errors.Join(err, wait(), w.WriteAt(make([]byte, 100), 0)))
		equal(t, "a commit after the claim was taken away", w.Commit(), ErrBusy)
	}
}

type child struct {
	*exec.Cmd
	input io.Closer
}

func start(t *testing.T, dir, role string) child {
	cmd := exec.Command(os.Args[0], "-test.run=^TestChild$")
	cmd.Env = append(os.Environ(), "DISK_TEST_ROLE="+role, "DISK_TEST_DIR="+dir)
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	c := child{cmd, input}
	t.Cleanup(c.kill)
	line, _ := bufio.NewReader(output).ReadString('\n')
	equal(t, "the child's word", line, "ready\n")
	return c
}

func (c child) kill() { _, _ = c.Process.Kill(), c.Wait() }

// patiently fetches as stage.ToDisk does.
func patiently(t *testing.T, s *Store, r Request) (lease Lease, fetched bool, err error) {
	eventually(t, "the other fetch ends", func() bool {
		lease, fetched, err = fetch(s, r)
		return !errors.Is(err, ErrBusy) && !errors.Is(err, ErrLocked) || errors.Is(s.Tick(), ErrGone)
	})
	return lease, fetched, err
}

func TestEightStoresFetchEachFileOnce(t *testing.T) {
	const files = 2 * smallestTable // so that the table grows under them
	dir := t.TempDir()
	var fetches atomic.Int64
	var jobs sync.WaitGroup
	for range 8 {
		s := open(t, dir, Options{})
		must(t, s.update(func() error {
			s.index.slots[s.slot].heartbeat = unlimited // a busy machine must not make its claims lapse
			return nil
		}))
		jobs.Go(func() {
			for i := 0; i < files; {
				switch _, fetched, err := fetch(s, file(i)); {
				case err == nil && fetched:
					fetches.Add(1)
					i++
				case err == nil:
					i++
				case !errors.Is(err, ErrBusy) && !errors.Is(err, ErrLocked):
					t.Error(err)
					return
				}
			}
		})
	}
	jobs.Wait()
	equal(t, "fetches", fetches.Load(), files)
	s := open(t, dir, Options{})
	for i := range files {
		equal(t, "fetched again", read(t, s, file(i)), false)
	}
	audit(t, s)
}

func TestAKilledEnginesLeaseClaimAndBudgetLapse(t *testing.T) {
	dir := t.TempDir()
	s, other := open(t, dir, Options{Budget: 5 * unit}), start(t, dir, "hold")
	must(t, s.Tick())
	_, _, err := s.Acquire(file("third"))
	equal(t, "under its budget", err, ErrFull)
	other.kill()
	must(t, s.Tick())
	equal(t, "usage", s.Usage(), Usage{unit, 5 * unit})
	cleared, err := s.Clear(background, nil)
	must(t, err)
	equal(t, "cleared", cleared, Cleared{Removed: Amount{1, unit}})
	audit(t, s)
}

func TestAStoppedEngineLosesItsClaimAndKeepsItsLease(t *testing.T) {
	dir := t.TempDir()
	s, other := open(t, dir, Options{}), start(t, dir, "hold")
	must(t, other.Process.Signal(unix.SIGSTOP))
	lease, fetched, err := patiently(t, s, file("claimed"))
	must(t, err)
	equal(t, "fetched here", fetched, true)
	_, _, err = s.Acquire(file("third"))
	equal(t, "with its lease", err, ErrFull)
	must(t, errors.Join(other.Process.Signal(unix.SIGCONT), other.input.Close(), other.Wait()))
	checkCopy(t, s, lease, file("claimed"))
	audit(t, s)
}

func TestAHolderOfTheIndexIsNotWaitedForWithoutEnd(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	read(t, s, file("a"))
	other := start(t, dir, "lock")
	must(t, other.Process.Signal(unix.SIGSTOP))
	equal(t, "while it is stopped", s.Tick(), ErrLocked)
	other.kill()
	equal(t, "fetched again", read(t, s, file("a")), false)
	audit(t, s)
}

func TestEnginesKilledAtAnyMoment(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{Budget: 50 * unit})
	for round := range 15 {
		one, two := start(t, dir, "churn"), start(t, dir, "churn")
		for i := range 3 * round {
			lease, _, err := patiently(t, s, file(i))
			must(t, err)
			// A child that died between the two steps of an eviction leaves an entry without a copy.
			if _, err := os.Stat(s.Path(lease.Serial)); err == nil {
				checkCopy(t, s, lease, file(i))
			}
			s.Release(lease)
		}
		one.kill()
		two.kill()
		must(t, errors.Join(s.Tick(), s.CollectOrphans(background)))
		entries, err := s.snapshot(nil)
		must(t, err)
		for _, e := range entries {
			if _, err := os.Stat(s.Path(e.serial)); err != nil {
				must(t, s.Discard(Lease{e.key, e.serial}))
			} else {
				equal(t, "a copy is whole", s.matches(e), true)
			}
		}
		audit(t, s)
	}
}
