// Package logging sets up the log and the profiles that variables ask for. Other packages call log/slog directly.
package logging

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"

	"golang.org/x/sys/unix"

	"gofetch/internal/config"
	"gofetch/internal/protocol"
)

const (
	levelVariable   = "GOFETCH_LOG_LEVEL"
	profileVariable = "GOFETCH_PROFILE"
	standardError   = "/dev/stderr"
)

// Open opens the log's file for appending. It returns nil if there is to be no log.
func Open() (*os.File, error) {
	switch path := os.Getenv(protocol.LogVariable); path {
	case "":
		return nil, nil
	case standardError: // which cannot be opened by name if it is a socket, or another user's pipe
		fd, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, 3)
		return os.NewFile(uintptr(fd), path), err
	default:
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
}

// Start makes slog's default logger write to the log's file, or nowhere if there is none that can be written.
// It leaves the variables empty or absolute paths, for children that work in other folders.
func Start() error {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if word := get(protocol.LogVariable); word == "-" || strings.EqualFold(word, "stderr") {
		set(protocol.LogVariable, standardError)
	} else if _, err := parseLevel(word); err == nil {
		set(protocol.LogVariable, standardError)
		set(levelVariable, word)
	}
	profileErr := resolve(profileVariable, ".")
	logErr := resolve(protocol.LogVariable, standardError)
	file, err := Open()
	if file != nil {
		To(file)
	}
	if err := cmp.Or(logErr, err); err != nil {
		return fmt.Errorf("%s was not written: %w", protocol.LogVariable, err)
	}
	return profileErr
}

// resolve reads a variable that holds a path, or a word for on or off.
func resolve(name, whenOn string) error {
	text := get(name)
	var on config.Switch
	if text == "" || on.Set(text) == nil {
		if !on {
			return os.Unsetenv(name)
		}
		text = whenOn
	}
	var path config.Path
	err := path.Set(text)
	set(name, string(path))
	return err
}

// get drops the spaces and quotes that a container's file of variables leaves round a value.
func get(name string) string { return strings.Trim(os.Getenv(name), " \t\r\n\"'") }

func set(name, value string) { _ = os.Setenv(name, value) } // fails only for a NUL, which no variable holds

func parseLevel(word string) (level slog.Level, err error) {
	if strings.EqualFold(word, "warning") { // as Python calls it
		return slog.LevelWarn, nil
	}
	err = level.UnmarshalText([]byte(word))
	return level, err
}

// To makes slog's default logger write to w, with no passwords.
func To(w io.Writer) {
	level, err := parseLevel(cmp.Or(get(levelVariable), "info"))
	slog.SetDefault(slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: hideSecrets})).With("pid", os.Getpid()))
	if err != nil {
		slog.Warn(levelVariable+" is not debug, info, warn or error", "error", err)
	}
}

func hideSecrets(_ []string, a slog.Attr) slog.Attr {
	if kind := a.Value.Kind(); a.Key != slog.LevelKey && (kind == slog.KindString || kind == slog.KindAny) {
		return slog.String(a.Key, config.HideSecrets(a.Value.String()))
	}
	return a
}

// Profile runs work, and writes a processor profile and a heap profile of it if they were asked for.
// A profile that cannot be written does not keep work from running.
func Profile(work func()) {
	if os.Getenv(profileVariable) == "" {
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
