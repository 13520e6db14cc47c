package host

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestWhatTellsAFileFromAnotherOrigins(t *testing.T) {
	const inode, id, folders = 1, 2, 3
	own, whole, madeUp := Stamps{inode, 5e9, 7e9 + 1}, Stamps{inode, 5e9, 7e9}, Stamps{inode, 7e9 + 1, 7e9 + 1}
	for name, c := range map[string]struct {
		origin  Origin
		stamps  Stamps
		tag     uint64
		evident bool
	}{
		"a disk":                         {Origin{}, madeUp, inode, true},
		"a disk that was given an image": {Origin{}, whole, id, false},
		"an image":                       {Origin{basis: imageFile}, whole, id, false},
		"an export with whole seconds":   {Origin{basis: export}, whole, id, true},
		"a folder shown by FUSE":         {Origin{basis: commandLine, fuse: true, folders: folders}, madeUp, folders, true},
		"the same with whole seconds":    {Origin{basis: commandLine, fuse: true, folders: folders}, whole, id, false},
		"a bucket with a cache folder":   {Origin{basis: commandLine, fuse: true, bucket: true, folders: folders}, own, id, false},
		"a hidden server":                {Origin{fuse: true}, own, inode, true},
		"one that may make times up":     {Origin{fuse: true}, madeUp, id, false},
	} {
		c.origin.id = id
		if tag, evident := c.origin.Tag(c.stamps), c.origin.Evident(c.stamps); tag != c.tag || evident != c.evident {
			t.Errorf("%s: got %d, %v; want %d, %v", name, tag, evident, c.tag, c.evident)
		}
	}
}

func TestAnExportIsKnownByItsServerAndFolder(t *testing.T) {
	origin := func(source string, minor uint32) Origin {
		return Mounts{}.Origin(Mount{Point: "/missing", Type: "nfs4", Source: source, Device: unix.Mkdev(0, 900_000+minor)})
	}
	if origin("files:/a", 1) != origin("files:/a", 2) {
		t.Error("an export that is mounted again has another origin")
	}
	if origin("files:/a", 1) == origin("files:/b", 3) || origin("127.0.0.1:/", 4) == origin("127.0.0.1:/", 5) {
		t.Error("two exports, or two tunnels, have one origin")
	}
}

const volumes = `NV SERVER   PORT DEV          FSID                              FSC
v4 0a000001  801 0:52         d5f1c0a3b2e94f60:9c0e1d2a3b4c5d6e no
v3 0a000002  801 0:5          2a:0                              no
`

func FuzzNFSVolume(f *testing.F) {
	if got := nfsVolume(volumes, unix.Mkdev(0, 5)); got != "2a:0" {
		f.Fatalf("got %q", got)
	}
	f.Add(volumes)
	f.Fuzz(func(t *testing.T, text string) {
		if got := nfsVolume(volumes+text, unix.Mkdev(0, 5)); got != "2a:0" {
			t.Fatalf("later lines changed the answer to %q", got)
		}
	})
}
