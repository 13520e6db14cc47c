// Package logging sets up the log and the profiles that variables ask for. Other packages call log/slog directly.
package logging

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/pprof"

	"gofetch/internal/config"
	"gofetch/internal/protocol"
)

const (
	levelVariable   = "GOFETCH_LOG_LEVEL"
	profileVariable = "GOFETCH_PROFILE"
)

// Open opens the log's file for appending. It returns nil if there is to be no log.
func Open() (*os.File, error) {
	path := os.Getenv(protocol.LogVariable)
	if path == "" {
		return nil, nil
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// Start makes slog's default logger write to the log's file, or nowhere if there is none that can be written.
// It makes the variables' paths absolute, for children that work in other folders.
func Start() {
	for _, name := range []string{protocol.LogVariable, profileVariable} {
		if path, err := filepath.Abs(os.Getenv(name)); err == nil && os.Getenv(name) != "" {
			_ = os.Setenv(name, path) // fails only for a NUL, which no variable holds
		}
	}
	if file, _ := Open(); file != nil { // the supervisor reports a failure, in the summary
		To(file)
	} else {
		slog.SetDefault(slog.New(slog.DiscardHandler))
	}
}

// To makes slog's default logger write to w, with no passwords.
func To(w io.Writer) {
	var level slog.Level
	var badLevel error
	if name := os.Getenv(levelVariable); name != "" {
		badLevel = level.UnmarshalText([]byte(name))
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: hideSecrets})).With("pid", os.Getpid()))
	if badLevel != nil {
		slog.Warn(levelVariable+" is not debug, info, warn or error", "error", badLevel)
	}
}

func hideSecrets(_ []string, a slog.Attr) slog.Attr {
	if kind := a.Value.Kind(); a.Key != slog.LevelKey && (kind == slog.KindString || kind == slog.KindAny) {
		return slog.String(a.Key, config.HideSecrets(a.Value.String()))
	}
	return a
}

// Profiling reports whether engines are to write profiles.
func Profiling() bool { return os.Getenv(profileVariable) != "" }

// Profile runs work, and writes a processor profile and a heap profile of it if they were asked for.
// A profile that cannot be written does not keep work from running.
func Profile(work func()) {
	if !Profiling() {
		work()
		return
	}
	folder := os.Getenv(profileVariable)
	create := func(kind string) (*os.File, error) {
		return os.Create(filepath.Join(folder, fmt.Sprintf("engine-%d.%s.pprof", os.Getpid(), kind)))
	}
	_ = os.MkdirAll(folder, 0o700) // create reports a failure
	cpu, cpuErr := create("cpu")
	if cpuErr == nil {
		defer cpu.Close()
		cpuErr = pprof.StartCPUProfile(cpu)
	}
	work()
	pprof.StopCPUProfile()
	heap, heapErr := create("heap")
	if heapErr == nil {
		heapErr = errors.Join(pprof.WriteHeapProfile(heap), heap.Close())
	}
	if err := errors.Join(cpuErr, heapErr); err != nil {
		slog.Warn("a profile was not written", "error", err)
	}
}
