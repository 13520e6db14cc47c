package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gofetch/internal/host"
)

func TestWarningsAboutTheCacheDirectory(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"pets/cat/1.jpg", "pets/dog/1.JPEG", "pets/labels.txt", "shards/0.tar", "project/a/1.png", "project/b/1.png", "project/train.py"} {
		path := filepath.Join(root, name)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, nil, 0o600) != nil {
			t.Fatal(path)
		}
	}
	if err := os.Symlink("pets", root+"/link"); err != nil {
		t.Fatal(err)
	}
	t.Chdir(root + "/project")
	mounts := host.Mounts{{Point: "/", Type: "ext4"}, {Point: root + "/nfs", Type: "nfs4"}}
	for _, c := range []struct{ dir, arguments, want string }{
		{"pets/cache", "", "inside the dataset " + root + "/pets,"},
		{"pets", "", "inside the dataset " + root + "/pets,"},
		{"link/.cache/gofetch", "", "inside the dataset " + root + "/pets,"},
		{"shards/cache", "--data ../shards", "inside the dataset " + root + "/shards,"},
		{"shards/cache", "data.root=../shards", "inside the dataset " + root + "/shards,"},
		{"nfs/cache", "", "on the nfs4 mount " + root + "/nfs,"},
		{"shards/cache", "--output-dir ../shards", ""},
		{"project/cache", ". .. /", ""},
		{"cache", "../pets", ""},
	} {
		command := append([]string{"python"}, strings.Fields(c.arguments)...)
		got := strings.Join(cacheDirWarnings(filepath.Join(root, c.dir), foldersNamedBy(command), mounts), "\n")
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
