package shared

import (
	"os"
	"strings"
	"testing"

	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// on describes a file. All have the same size and times, which is the worst case.
func on(kind, origin, point, name string, inode uint64) *source.File {
	return &source.File{
		Place: source.Place{Real: point + name, Mount: host.Mount{Type: kind, Source: origin, Point: point, Root: "/"}},
		Stat:  protocol.Stat{Size: 1, Modified: 1e9, Changed: 1e9 + 1, Inode: inode},
	}
}

func nameOf(f *source.File, ids ...config.DatasetID) string {
	n := newNames(ids, func(string) {})
	n.buckets = func() host.Mounts { return nil }
	return n.of(f)
}

func TestNamesHoldAcrossMachinesAndDifferBetweenDatasets(t *testing.T) {
	bound := on("lustre", "10.0.0.1@o2ib:/fs", "/app/data", "/a", 0)
	bound.Mount.Root = "/set"
	touched := on("nfs", "filer:/export", "/mnt", "/set/a", 1)
	touched.Stat.Changed++
	here, there := t.TempDir(), t.TempDir()
	groups := [][]string{
		{nameOf(on("nfs", "filer:/export", "/mnt", "/set/a", 1)), nameOf(on("nfs4", "Filer:/export/set/", "/app/data", "/a", 2))},
		{nameOf(touched)},
		{nameOf(on("nfs", "other:/export", "/mnt", "/set/a", 1))},
		{nameOf(on("nfs", "filer:/export", "/mnt", "/set/b", 1))},
		{nameOf(on("lustre", "10.0.0.1@o2ib:/fs", "/lustre", "/set/a", 0)), nameOf(bound)},
		{nameOf(on("cifs", "//filer/export", "/mnt", "/set/a", 1)), nameOf(on("cifs", "//filer/export/set", "/m", "/a", 2))},
		{nameOf(on("gpfs", "gpfs0", "/gpfs", "/a", 1)), nameOf(on("gpfs", "gpfs0", "/app/data", "/a", 1))},
		{nameOf(on("gpfs", "gpfs0", "/gpfs", "/a", 2))},
		{nameOf(on("nfs4", "127.0.0.1:/", "/efs", "/a", 1))},
		{nameOf(on("nfs4", "127.0.0.1:/", "/efs", "/a", 2))},
		{
			nameOf(on("fuse.s3fs", "s3fs", "/mnt", "/a", 1), config.DatasetID{Name: "one"}),
			nameOf(on("fuse.rclone", "r:", here, "/a", 2), config.DatasetID{Folder: here, Name: "one"}),
			nameOf(on("fuse.rclone", "r:", os.TempDir(), there[len(os.TempDir()):]+"/a", 3), config.DatasetID{Folder: there, Name: "one"}),
		},
		{nameOf(on("fuse.s3fs", "s3fs", "/mnt", "/a", 1), config.DatasetID{Name: "two"})},
	}
	seen := map[string]bool{"": true}
	for i, group := range groups {
		if seen[group[0]] {
			t.Errorf("group %d has no name, or another's: %q", i, group[0])
		}
		seen[group[0]] = true
		for _, name := range group {
			if name != group[0] {
				t.Errorf("group %d: %q is not %q", i, name, group[0])
			}
		}
	}
}

func TestAMountThatDoesNotSayWhoseItsFilesAreIsNotShared(t *testing.T) {
	coarse := on("fuse.unheard-of", "unheard-of", "/mnt", "/a", 1)
	coarse.Stat.Changed = 1e9
	for _, f := range []*source.File{coarse, on("fuse.rclone", "remote:bucket", "/mnt", "/a", 1), on("fuse", "mountpoint-s3", "/mnt", "/a", 1), on("fuse", "gke-bucket", "/mnt", "/a", 1)} {
		var note string
		n := newNames(config.DatasetIDs{{Name: "first"}}, func(sentence string) { note = sentence })
		n.buckets = func() host.Mounts { return nil }
		if first := n.of(on("fuse.s3fs", "s3fs", "/first", "/a", 1)); first == "" || n.of(f) != "" || !strings.Contains(note, "--dataset-id") {
			t.Errorf("%+v: %q, %q", f.Mount, n.of(f), note)
		}
	}
}

func TestABareNameIsNotGivenToOneOfTwoBuckets(t *testing.T) {
	image, mask := on("fuse.s3fs", "s3fs", "/images", "/a", 1), on("fuse.s3fs", "s3fs", "/masks", "/a", 1)
	mounts := host.Mounts{image.Mount, mask.Mount, {Type: "ext4", Point: "/"}}
	for _, first := range []*source.File{image, mask} {
		var note string
		n := newNames(config.DatasetIDs{{Name: "set"}}, func(sentence string) { note = sentence })
		n.buckets = func() host.Mounts { return unnamedBuckets(mounts, nil) }
		if name := n.of(first); name != "" || !strings.Contains(note, first.Mount.Point) {
			t.Errorf("%s: %q, %q", first.Real, name, note)
		}
	}
	if left := len(unnamedBuckets(mounts, config.DatasetIDs{{Folder: "/masks", Name: "masks"}})); left != 1 {
		t.Errorf("%d mounts are left once one is named", left)
	}
}

func TestABareNameOnGKE(t *testing.T) {
	nameAmong := func(f *source.File, others ...*source.File) string {
		mounts := host.Mounts{f.Mount}
		for _, other := range others {
			mounts = append(mounts, other.Mount)
		}
		n := newNames(config.DatasetIDs{{Name: "set"}}, func(string) {})
		n.buckets = func() host.Mounts { return unnamedBuckets(mounts, nil) }
		return n.of(f)
	}
	images, masks := on("fuse", "images", "/images", "/a", 1), on("fuse", "masks", "/masks", "/a", 1)
	const plain = "id\x00set\x00/a\x001000000000\x001000000001"
	if name := nameAmong(images); name != plain {
		t.Errorf("the only bucket: %q", name)
	}
	if name := nameAmong(on("fuse.s3fs", "s3fs", "/s3", "/a", 1), images); name != plain {
		t.Errorf("another kind of bucket beside it: %q", name)
	}
	name := nameAmong(images, masks)
	if name == "" || name != nameAmong(on("fuse", "images", "/data", "/a", 2), masks) || name == nameAmong(masks, images) {
		t.Errorf("one of two buckets: %q", name)
	}
	if name := nameAmong(images, on("fuse", "images", "/another-folder", "/a", 1)); name != "" {
		t.Errorf("one of two mounts of a bucket: %q", name)
	}
}
