package disk

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// A failure here means that the format has changed, which needs a new number in Folder.
func TestFormatOffsets(t *testing.T) {
	for value, want := range map[reflect.Type]string{
		reflect.TypeFor[header]():     "magic 0 boot 8 capacity 48 serial 56 bytes 64 entries 72 changing 80 moved 84 orphans 88 _ 92 slots 256 datasets 2304 end 67840",
		reflect.TypeFor[engineSlot](): "budget 0 files 8 heartbeat 16 reserved 24 end 32",
		reflect.TypeFor[dataset]():    "id 0 slots 8 bytes 16 files 24 pinned 32 used 40 root 48 end 256",
		reflect.TypeFor[entry]():      "key 0 version 16 serial 24 size 32 leases 40 checksum 48 used 52 seal 56 dataset 60 state 61 owner 62 pinned 63 end 64",
	} {
		var got strings.Builder
		for field := range value.Fields() {
			fmt.Fprint(&got, field.Name, " ", field.Offset, " ")
		}
		equal(t, value.Name(), fmt.Sprint(got.String(), "end ", value.Size()), want)
	}
	equal(t, "the states", [...]entryState{empty, claimed, unverified, ready}, [...]entryState{0, 1, 2, 3})
}

// The fixture is a cache directory of format 1 with /data/0 to /data/2 and a pinned /val/0.
const fixtureBoot = "fixture"

func unpackFixture(t *testing.T) string {
	dir := t.TempDir()
	packed, err := os.Open("testdata/format-1.tar.gz")
	must(t, err)
	defer packed.Close()
	plain, err := gzip.NewReader(packed)
	must(t, err)
	for archive := tar.NewReader(plain); ; {
		member, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		must(t, err)
		data, err := io.ReadAll(archive)
		must(t, err)
		if path := filepath.Join(dir, member.Name); member.Typeflag == tar.TypeDir {
			must(t, os.Mkdir(path, 0o700))
		} else {
			must(t, os.WriteFile(path, data, member.FileInfo().Mode()))
		}
	}
}

func TestAStoredCacheOfFormat1IsStillRead(t *testing.T) {
	s := open(t, unpackFixture(t), Options{})
	equal(t, "files fetched", readDataset(t, s, "/data", 3)+readDataset(t, s, "/val", 1), 0)
	list, err := s.List()
	must(t, err)
	equal(t, "the listing", fmt.Sprintln(list[0].Root, list[0].Files, list[0].Bytes, list[1].Root, list[1].Pinned), "/data 3 13056 /val 4352\n")
	audit(t, s)
}

func TestACopyWithAnUntaggedVersionGoesToTheFirstOriginThatAsks(t *testing.T) {
	s := open(t, unpackFixture(t), Options{})
	stored := file("/data/0")
	first, second := stored, stored
	first.Version, first.Untagged = 2, stored.Version
	second.Version, second.Untagged = 3, stored.Version
	found, err := s.Find(first)
	must(t, err)
	checkCopy(t, s, found.Lease, stored)
	s.Release(found.Lease)
	equal(t, "another origin's file is fetched", read(t, s, second), true)
	audit(t, s)
}
