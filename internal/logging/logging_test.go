package logging

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gofetch/internal/protocol"
)

func TestLevels(t *testing.T) {
	for level, want := range map[string]int{"": 2, "debug": 3, "WARN": 1, "Warning": 1, "loud": 3} { // a bad level costs a line
		t.Setenv(levelVariable, level)
		var out strings.Builder
		To(&out)
		slog.Debug("one")
		slog.Info("two")
		slog.Warn("three")
		if got := strings.Count(out.String(), "\n"); got != want {
			t.Errorf("level %q gave %d lines, want %d:\n%s", level, got, want, &out)
		}
	}
}

func TestWhatUsersType(t *testing.T) {
	home, here := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Chdir(here)
	for typed, want := range map[string]struct{ log, level, profile string }{
		"0":         {},
		" Off":      {},
		"1":         {standardError, "", here},
		"true":      {standardError, "", here},
		"DEBUG":     {standardError, "DEBUG", here + "/DEBUG"},
		"stderr":    {standardError, "", here + "/stderr"},
		"./debug":   {here + "/debug", "", here + "/debug"},
		" my log\r": {here + "/my log", "", here + "/my log"},
		`"quoted"`:  {here + "/quoted", "", here + "/quoted"},
		"~/log":     {home + "/log", "", home + "/log"},
	} {
		t.Setenv(protocol.LogVariable, typed)
		t.Setenv(profileVariable, typed)
		t.Setenv(levelVariable, "")
		err := Start()
		log, level, profile := os.Getenv(protocol.LogVariable), os.Getenv(levelVariable), os.Getenv(profileVariable)
		if err != nil || log != want.log || level != want.level || profile != want.profile {
			t.Errorf("%q gave log %q, level %q, profiles %q and %v; want %q", typed, log, level, profile, err, want)
		}
	}
}

func TestPasswordsStayOut(t *testing.T) {
	const url = "redis://user:hunter2@127.0.0.1:6379"
	var out strings.Builder
	To(&out)
	slog.Warn("no answer from "+url, "store", url, "error", errors.New("dial "+url))
	if strings.Contains(out.String(), "hunter2") || strings.Count(out.String(), "127.0.0.1") != 3 {
		t.Error(out.String())
	}
}

func TestProfiles(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "new")
	runs := 0
	for _, path := range []string{"", os.DevNull + "/none", folder} {
		t.Setenv(profileVariable, path)
		Profile(func() { runs++ })
	}
	files, _ := filepath.Glob(folder + "/engine-*.pprof")
	if runs != 3 || len(files) != 2 {
		t.Fatalf("%d runs left %v", runs, files)
	}
	for _, file := range files {
		if content, _ := os.ReadFile(file); !strings.HasPrefix(string(content), "\x1f\x8b") {
			t.Errorf("%s is not a profile", file)
		}
	}
}
