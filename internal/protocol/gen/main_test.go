package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestGeneratedFilesAreUpToDate(t *testing.T) {
	const root = "../../.."
	files, err := generate(root)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(root, name)); err != nil || string(got) != want {
			t.Errorf("%s is stale (%v): run `go generate ./internal/protocol`", name, err)
		}
	}
}

func TestTwoConstantsMayNotShareAName(t *testing.T) {
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "a.go"), []byte("package p\nconst InUse, inUse = 1, 2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := load(folder, "a.go"); err == nil || !strings.Contains(err.Error(), "IN_USE") {
		t.Fatalf("got %v", err)
	}
}
