package scheduler

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The import test keeps I/O out. This one keeps out what would make two runs differ.
func TestTheSchedulerHasNoGoroutinesLocksClockOrChance(t *testing.T) {
	names, _ := filepath.Glob("*.go")
	if len(names) == 0 {
		t.Fatal("no source files were found")
	}
	clocks := []string{"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc", "time.Tick", "time.NewTimer", "time.NewTicker", "protocol.Now"}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			switch n := node.(type) {
			case *ast.GoStmt, *ast.ChanType:
				t.Errorf("%s has a goroutine or a channel", name)
			case *ast.SelectorExpr:
				if from, ok := n.X.(*ast.Ident); ok {
					if used := from.Name + "." + n.Sel.Name; slices.Contains(clocks, used) || slices.Contains([]string{"sync", "atomic", "rand", "context", "slog"}, from.Name) {
						t.Errorf("%s uses %s", name, used)
					}
				}
			}
		}
	}
}
