package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// DataPaths are folders and files that the user has declared to be data which nobody writes during the run.
type DataPaths []string

func (*DataPaths) list() {}

// Set adds a path, and the one that its links lead to.
func (d *DataPaths) Set(text string) error {
	var path Path
	if err := path.Set(text); err != nil {
		return err
	}
	resolved, err := filepath.EvalSymlinks(string(path))
	if err != nil || text == "" {
		return fmt.Errorf("%q is not a folder or file that exists; name where the job's data is", text)
	}
	*d = slices.Compact(append(*d, string(path), resolved))
	return nil
}

// Type implements pflag.Value.
func (*DataPaths) Type() string { return "path" }

func (d *DataPaths) String() string { return strings.Join(*d, ";") }

// Covers reports whether a path is one of them, or lies below one.
func (d DataPaths) Covers(name string) bool {
	return slices.ContainsFunc(d, func(root string) bool {
		rest, found := strings.CutPrefix(name, root)
		return found && (rest == "" || rest[0] == '/' || root == "/")
	})
}
