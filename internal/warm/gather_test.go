package warm

import (
	"fmt"
	"strings"
	"testing"

	"gofetch/internal/config"
	"gofetch/internal/source/sourcetest"
)

// selected warms a name in a small dataset, and returns how many files it covered.
func selected(t *testing.T, name string) int64 {
	t.Helper()
	root, settings := t.TempDir(), config.Defaults()
	for _, file := range []string{"labels.txt", "n00000001/a.jpg", "n00000001/deep/b.jpg", "n00000002/c.jpg", "other/d.jpg"} {
		sourcetest.Write(t, root+"/"+file, 10)
	}
	settings.CacheDir = t.TempDir()
	result, err := Run(t.Context(), settings, Request{Names: []string{name}, Base: root, Into: Auto})
	if err != nil {
		t.Errorf("%s: %v", name, err)
	}
	return result.Selected.Files
}

func TestAPatternThatEndsInASlashTakesOnlyFolders(t *testing.T) {
	for pattern, want := range map[string]int64{"*": 5, "*/": 4, "n*/": 3, "*/deep/": 1, "**/deep/": 1} {
		if got := selected(t, pattern); got != want {
			t.Errorf("%s covers %d files, not %d", pattern, got, want)
		}
	}
}

func TestAPatternMayBeLongerThanAnyName(t *testing.T) {
	var classes []string
	for i := range 100 {
		classes = append(classes, fmt.Sprintf("n%08d", i))
	}
	if got := selected(t, "{"+strings.Join(classes, ",")+"}/*.jpg"); got != 2 {
		t.Errorf("it covers %d files, not 2", got)
	}
}

func TestAPatternLeadsOnlyIntoFoldersThatItCanMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, folder string
		want            bool
	}{
		{"{train,val}/*.jpg", "val", true}, {"{train,val}/*.jpg", "test", false}, {`a\[1\]/*`, "b", false},
		{"x/{a/b,c}/*", "x/a/b", true}, {"x/{a/b,c}/*", "y", false}, {"{**,a}/z", "b/c/d", true},
	} {
		if mayMatch(c.pattern, c.folder) != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func FuzzReadList(f *testing.F) {
	f.Add("\ufeffa.png\r\n# b\n\x00caf\xe9\x1a")
	f.Fuzz(func(t *testing.T, list string) {
		names, _ := ReadList(strings.NewReader(list))
		for _, name := range names {
			if strings.TrimSpace(name) == "" || strings.ContainsAny(name, "\r\n\x00") {
				t.Errorf("%q gives the name %q", list, name)
			}
		}
	})
}

func TestBinaryDataIsNoList(t *testing.T) {
	if names, err := ReadList(strings.NewReader("/{\x01\xff}/*")); err == nil {
		t.Errorf("it gives %q", names)
	}
}
