package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// layers lists the packages from the bottom up. Each may import only from lower lines.
var layers = []string{
	"atomicfile config escape host protocol source/cost",
	"bench/corpus bench/slowfs cache/eviction cache/sample diagnose/probe logging ml/torchfile stats source/openfiles trace",
	"cache/disk cache/pagecache diagnose/advise diagnose/gain ml/nn source supervisor",
	"cache/samples diagnose/doctor diagnose/metrics embedding/evict folders predict source/s3",
	"bench embedding/idtrace embedding/nextrow source/shared",
	"fetch",
	"diagnose/measure profile readahead scheduler",
	"diagnose/report embedding/sim embedding/table embedding/trainset engine scheduler/simulator warm",
	"cli protocol/gen",
}

// pure packages decide, and leave all I/O to their callers.
var pure = []string{"cache/eviction", "diagnose/advise", "diagnose/gain", "embedding/evict", "scheduler", "scheduler/simulator", "source/cost"}

func layerOf(name string) int {
	return slices.IndexFunc(layers, func(line string) bool { return slices.Contains(strings.Fields(line), name) })
}

func TestImportsGoOneWayAndEachPackageSaysItsJob(t *testing.T) {
	const root = "../../internal/"
	described := map[string]bool{}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		name := strings.TrimPrefix(filepath.Dir(path), root)
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(name, "test") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly|parser.ParseComments)
		if err != nil {
			return err
		}
		described[name] = described[name] || file.Doc != nil
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if ours, found := strings.CutPrefix(imported, "gofetch/internal/"); found && (layerOf(ours) < 0 || layerOf(ours) >= layerOf(name)) {
				t.Errorf("%s imports %s, which is not below it", path, ours)
			}
			if slices.Contains(pure, name) && slices.Contains([]string{"os", "net", "syscall", "golang.org/x/sys/unix"}, imported) {
				t.Errorf("%s imports %s, and should do no I/O", path, imported)
			}
		}
		return nil
	})
	if want := len(strings.Fields(strings.Join(layers, " "))); err != nil || len(described) != want {
		t.Errorf("%d packages were found, and the layers name %d: %v", len(described), want, err)
	}
	for name, ok := range described {
		if !ok {
			t.Errorf("package %s has no doc comment", name)
		}
	}
}

// Some file systems and sandboxes refuse statx, and only host.Statx falls back.
func TestStatxIsCalledInOnePlace(t *testing.T) {
	var callers []string
	err := filepath.WalkDir("../../internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		if strings.Contains(string(text), "unix.Statx(") || strings.Contains(string(text), "SYS_STATX") {
			callers = append(callers, path)
		}
		return err
	})
	if err != nil || !slices.Equal(callers, []string{"../../internal/host/stat.go"}) {
		t.Errorf("%q, %v", callers, err)
	}
}
