package engine

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/protocol"
)

// Until its job has started, an engine looks like a daemon whose jobs have left.
func TestAnObserverAsksForNoSweepWhenItsJobIsSlowToStart(t *testing.T) {
	for want, settings := range map[uint32]config.Settings{protocol.SweepWanted: config.Defaults(), protocol.SweepFull: config.Defaults().Observing()} {
		e := newEngine(t.Context(), newBoard(t), settings)
		e.board.Sweep.Store(protocol.SweepFull)
		e.heardAt.Store(protocol.Now() - 2*int64(idleAfter))
		e.tick(protocol.Now(), tickEvery)
		if got := e.board.Sweep.Load(); got != want {
			t.Errorf("observing %v: the sweep's state is %d, want %d", settings.Watching.Observe, got, want)
		}
	}
}

func TestAnObserverTakesForRemoteWhatARunWouldCopy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.jpg")
	if err := os.WriteFile(path, []byte("x"), 0o600); err != nil {
		t.Fatal(err)
	}
	e := newEngine(t.Context(), newBoard(t), config.Defaults().Observing())
	e.mounts.allRemote = true
	if r, _ := e.observe(t.Context(), &file{path: path}); r.family != protocol.Pending {
		t.Errorf("the family's state is %v", r.family)
	}
}

func newBoard(t *testing.T) *protocol.Board {
	file, err := os.Create(filepath.Join(t.TempDir(), "board"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	board, err := protocol.Create(file, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(board.Close)
	return board
}
