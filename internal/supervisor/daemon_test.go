package supervisor

import (
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"gofetch/internal/config"
)

func TestNohupProtectsADaemon(t *testing.T) {
	signal.Ignore(syscall.SIGHUP)
	defer signal.Reset()
	err := Daemon{Socket: strings.Repeat("x", socketLimit+1)}.Serve(config.Defaults())
	if err == nil || !signal.Ignored(syscall.SIGHUP) {
		t.Errorf("hang-ups are ignored: %v; error: %v", signal.Ignored(syscall.SIGHUP), err)
	}
}
