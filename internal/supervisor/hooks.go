package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
)

const interposer = "libgofetch.so"

// hooks is the folder of the Python package, which holds all that goes into the job.
type hooks string

// PackageDir returns the folder of the Python package that was installed with this program.
func PackageDir() (string, error) {
	found, err := findHooks()
	return string(found), err
}

func findHooks() (hooks, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	prefix := filepath.Dir(filepath.Dir(program))
	candidates := []string{
		filepath.Join(prefix, "lib/gofetch"),       // a release's archive
		filepath.Join(prefix, "gofetch"),           // pip's --target
		filepath.Join(prefix, "../python/gofetch"), // a checkout
	}
	for _, lib := range []string{"lib", "lib64"} {
		pythons, _ := os.ReadDir(filepath.Join(prefix, lib)) // a missing folder has no candidates
		for _, python := range pythons {
			for _, packages := range []string{"site-packages", "dist-packages"} {
				if strings.HasPrefix(python.Name(), "python") {
					candidates = append(candidates, filepath.Join(prefix, lib, python.Name(), packages, "gofetch"))
				}
			}
		}
	}
	// Several Pythons can share one bin folder, and the last to install wrote this program.
	var found string
	var newest time.Time
	for _, dir := range candidates {
		if info, err := os.Stat(filepath.Join(dir, interposer)); err == nil && (found == "" || info.ModTime().After(newest)) {
			found, newest = dir, info.ModTime()
		}
	}
	if found == "" {
		return "", fmt.Errorf("GoFetch's library is not installed beside %s; install both with pip, or unpack the whole archive and link to its bin/gofetch", program)
	}
	return hooks(found), nil
}

// environment adds the hooks and the board to an environment, and keeps the user's own entries.
func (h hooks) environment(base []string, board string) ([]string, error) {
	dir := string(h)
	if strings.ContainsAny(dir, " :") {
		// LD_PRELOAD has no quoting, so the folder is reached through a descriptor that this process keeps.
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, &os.PathError{Op: "open", Path: dir, Err: err}
		}
		dir = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)
	}
	env := slices.Clone(base)
	edit := func(name string, change func(old []string) []string) {
		var old []string
		env = slices.DeleteFunc(env, func(entry string) bool {
			value, found := strings.CutPrefix(entry, name+"=")
			if found && value != "" {
				old = []string{value}
			}
			return found
		})
		env = append(env, name+"="+strings.Join(change(old), ":"))
	}
	// The user's library stays first, as sanitizers demand. Our sitecustomize has to be first, and runs theirs.
	edit("LD_PRELOAD", func(old []string) []string { return append(old, filepath.Join(dir, interposer)) })
	edit("PYTHONPATH", func(old []string) []string { return append([]string{filepath.Join(dir, "_boot")}, old...) })
	edit(protocol.BoardVariable, func([]string) []string { return []string{board} })
	return env, nil
}

// setVariables puts NAME=VALUE entries in place of those that have the same names.
func setVariables(environment, entries []string) []string {
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry, "=")
		environment = append(slices.DeleteFunc(environment, func(old string) bool { return strings.HasPrefix(old, name+"=") }), entry)
	}
	return environment
}
