package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// inScratch makes home, work, a dataset and a link to it, and changes to work. The root's name is a pattern.
func inScratch(t *testing.T) (root string) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	root += "/[x]"
	for _, folder := range []string{"home", "work/a,b", "real/val"} {
		if err := os.MkdirAll(filepath.Join(root, folder), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("../real", root+"/work/link"); err != nil {
		t.Fatal(err)
	}
	t.Setenv("HOME", root+"/home")
	t.Chdir(root + "/work")
	return root
}

func TestPatternsMatchWhatTheyAreMeantTo(t *testing.T) {
	root := inScratch(t)
	for _, c := range []struct{ pattern, covered, spared string }{
		{"~/data", "home/data/a", "work/data/a"},
		{"$HOME/data/*.bin", "home/data/a.bin", "home/data/a.jpg"},
		{"../x", "x/a", "work/x/a"},
		{".", "work/a", "home/a"},
		{"./x", "real/x/a", "real/y/a"},
		{"*.bin,*.json", "real/a.json", "real/a.jpg"},
		{"*.bin; ~/x,", "home/x", "real/x"},
		{"*.bin *.json", "real/a.bin", "real/a.jpg"},
		{"*.{bin,json}", "real/a.json", "real/json}"},
		{"c,d", "real/c,d", "real/e"},
		{"a,b", "work/a,b/c", "real/a"},
		{"a,b/*.bin", "work/a,b/c.bin", "real/a"},
		{"link/val", "real/val/a", "real/train/a"},
		{"~/../work/link/*/*.bin", "real/val/a.bin", "real/val/a.jpg"},
		{"link/later", "real/later/a", "real/val/a"},
	} {
		var g Globs
		if err := g.Set(c.pattern); err != nil {
			t.Fatal(err)
		}
		if g = g.WithLinksResolved(); !g.Match(root+"/"+c.covered) || g.Match(root+"/"+c.spared) {
			t.Errorf("%s became %q", c.pattern, g)
		}
	}
}

func TestHomeAndVariablesAreExpanded(t *testing.T) {
	root := inScratch(t)
	t.Setenv("ROOM", "2GB")
	got, err := load(t, "cache:\n  dir: $HOME/${ROOM}/$$a\n  size: $ROOM\nshared.url: redis://:a$ROOM@host", nil)
	if err != nil || got.CacheDir != root+"/home/2GB/$a" || got.CacheSize != 2e9 || got.Sharing.Store.Password != "a$ROOM" {
		t.Errorf("got %+v, %v", got, err)
	}
	if err := os.WriteFile(root+"/home/c.yaml", []byte("cache.size: 1GB"), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err = load(t, "", map[string]string{"GOFETCH_CACHE_DIR": "${HOME}/$ROOM"}, "--config=~/c.yaml")
	if err != nil || got.CacheDir != root+"/home/$ROOM" || got.CacheSize != 1e9 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMistakesInAFileNameTheFix(t *testing.T) {
	t.Setenv("NOT_SET", "")
	for file, want := range map[string]string{
		"cache:\n  dir: $NOT_SET/x":                   "line 2: cache.dir: $NOT_SET is not set",
		"cache:\n  exclude: *.json # notes":           `line 2: YAML needs quotes around *.json; write "*.json"`,
		"cache:\n  exclude: [a, *.json]":              `write "*.json"`,
		"cache:\n  exclude: *tmp":                     `write "*tmp"`,
		"cache:\n  exclude:\n  - '*.a'\n  - **/x\r\n": `line 4: YAML needs quotes around **/x;`,
		"cache:\n  exclude: {a,b}.json":               `write "{a,b}.json"`,
		"cache:\n  exclude: [ab]*.json":               `write "[ab]*.json"`,
		"cache:\n  exclude: {a,b}":                    "takes patterns in quotes",
		"cache: {dir: ${HOME}/x}":                     `write "${HOME}/x"`,
		"```yaml\ncache:\n```":                        "line 1 is a Markdown fence",
		"cache:\n  size: 101%":                        "from 0% to 100%",
	} {
		if _, err := load(t, file, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", file, err)
		}
	}
}

func TestDoubts(t *testing.T) {
	for _, c := range []struct {
		arg, want string
		useless   bool
	}{
		{"--cache-size=10", "write 10GB", true},
		{"--cache-size=50000", "50000MB", false},
		{"--memory-size=8", "write 8GB", false},
		{"--traces-size=0.5", "less than a byte", true},
		{"--max-bandwidth=300/s", "write 300MB", false},
		{"--max-bandwidth=300Mb", "not bits", false},
		{"--cache-dir=/scratch/$USER", "$USER in its name", false},
		{arg: "--cache-size=0"}, {arg: "--cache-size=10B"}, {arg: "--cache-size=1000000"}, {arg: "--cache-size=50%"},
		{arg: "--max-bandwidth=2kB"}, {arg: "--max-bandwidth=300mb"}, {arg: "--revalidate=10"},
	} {
		flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
		reader := NewReader(flags)
		if err := flags.Parse([]string{c.arg}); err != nil {
			t.Fatal(err)
		}
		got := append(reader.Doubts(), Doubt{})[0]
		if !strings.Contains(got.Message, c.want) || (got.Message == "") != (c.want == "") || got.Useless != c.useless {
			t.Errorf("%s: got %+v", c.arg, got)
		}
	}
}

func TestUnknownVariables(t *testing.T) {
	for entry, want := range map[string]string{
		"GOFETCH_CACHESIZE=1":              "did you mean GOFETCH_CACHE_SIZE?",
		"gofetch_cache_size=1":             "did you mean GOFETCH_CACHE_SIZE?",
		"GO_FETCH_LOG=1":                   "did you mean GOFETCH_LOG?",
		"GOFETCH_SOURCE_MAX_BANDWIDTH=1":   "did you mean GOFETCH_MAX_BANDWIDTH?",
		"GOFETCH_COLOUR=1":                 "--help",
		"GOFETCH_CACHE_SIZE=1":             "",
		"GOFETCH_BOARD=1":                  "",
		"GOFETCH_VALKEY_SERVICE_HOST=host": "",
		"GOFETCH_PORT=tcp://host:1":        "",
		"PATH=/bin":                        "",
	} {
		got := strings.Join(UnknownVariables([]string{entry}, []string{"cache-size", "max-bandwidth"}), "")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q", entry, got)
		}
	}
}
