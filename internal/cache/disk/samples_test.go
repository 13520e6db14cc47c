package disk

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gofetch/internal/cache/sample"
)

func sampleNumber(kind sample.Kind, n int) (Key, []byte) {
	key := sample.ContentOf([]byte{byte(kind), byte(n)})
	return SampleKey(key), sample.Make(sample.Header{Kind: kind, Key: key}, make([]byte, 100))
}

// keepSamples does what an engine and its job do, and returns how many there was room for.
func keepSamples(s *Store, kind sample.Kind, count int) (kept int, err error) {
	row, err := s.SampleRow(kind, "/data")
	if err == nil {
		_, err = s.OpenDrafts()
	}
	for ; err == nil && kept < count; kept++ {
		key, data := sampleNumber(kind, kept)
		if granted, err := s.Reserve(unit, Urgent); granted < unit {
			return kept, errors.Join(err, s.Unreserve(granted, false))
		}
		if err = s.WriteDraft(key, data); err == nil {
			_, err = s.Adopt(key, row)
		}
	}
	return kept, err
}

func keepAll(t *testing.T, s *Store, kind sample.Kind, count int) {
	t.Helper()
	kept, err := keepSamples(s, kind, count)
	must(t, err)
	equal(t, "samples kept", kept, count)
}

func share(t *testing.T, s *Store, decoded int64) SampleRoom {
	t.Helper()
	room, err := s.ShareOut([...]int64{sample.Decoded: decoded, sample.Prepared: 0})
	must(t, err)
	return room
}

func TestCopiesAndSamplesEachGiveWayPastTheirShare(t *testing.T) {
	s := open(t, t.TempDir(), Options{Budget: 10 * unit})
	readDataset(t, s, "/data", 10)
	share(t, s, 6*unit)
	keepAll(t, s, sample.Decoded, 6)
	readDataset(t, s, "/data", 30)
	equal(t, "within their share", share(t, s, 2*unit).Used, [...]int64{4 * unit, 6 * unit, 0})
	readDataset(t, s, "/data", 30)
	equal(t, "past it", share(t, s, 2*unit).Used, [...]int64{8 * unit, 2 * unit, 0})
	audit(t, s)
}

func TestReservedRoomIsNobodyElsesUntilItsEngineDies(t *testing.T) {
	dir := t.TempDir()
	first, second := open(t, dir, Options{Budget: 4 * unit}), open(t, dir, Options{Budget: 4 * unit})
	_, err := first.OpenDrafts()
	must(t, err)
	granted, err := first.Reserve(9*unit, Urgent)
	must(t, err)
	equal(t, "granted", granted, 4*unit)
	must(t, first.WriteDraft(sampleNumber(sample.Decoded, 0)))
	if _, _, err := fetch(second, file(1)); !errors.Is(err, ErrFull) {
		t.Fatalf("got %v", err)
	}
	first.detach()
	must(t, second.Tick())
	read(t, second, file(1))
	drafts, _ := filepath.Glob(second.root + "/drafts-*")
	equal(t, "folders of drafts", len(drafts), 0)
}

func TestSamplesAreVerifiedAfterARebootAndClearedWithTheirDataset(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	keepAll(t, s, sample.Decoded, 3)
	key, data := sampleNumber(sample.Decoded, 1)
	data[len(data)-1]++
	overwrite(t, s.SamplePath(key), data)
	s.detach()

	s = open(t, dir, Options{boot: "another"})
	found, err := s.Verify(background)
	must(t, err)
	equal(t, "verified", found, Verified{Checked: Amount{3, 3 * unit}, Damaged: Amount{1, unit}})
	lease, _, err := fetch(s, file(1))
	must(t, err)
	equal(t, "a copy's serial is not a sample's", lease.Serial&sampleBit, 0)
	cleared, err := s.Clear(background, Selection{"/data"})
	must(t, err)
	equal(t, "cleared", cleared.Removed.Files, 2)
	audit(t, s)
}

func TestSamplesAreClearedWithADatasetWhoseRootIsTooLongToStore(t *testing.T) {
	s, long := open(t, t.TempDir(), Options{}), "/"+strings.Repeat("long/", 60)+"root"
	readDataset(t, s, long, 2)
	row, err := s.SampleRow(sample.Decoded, long)
	must(t, err)
	keepAll(t, s, sample.Decoded, 1) // of another dataset
	key, data := sampleNumber(sample.Decoded, 1)
	must(t, s.WriteDraft(key, data))
	_, err = s.Adopt(key, row)
	must(t, err)
	cleared, err := s.Clear(background, Selection{long})
	must(t, err)
	equal(t, "cleared", cleared.Removed.Files, 3)
	audit(t, s)
}

func TestAnEndedJobsPreparedSamplesGoFirstAndUnreadOnesCanBeDropped(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	readDataset(t, s, "/old", 2)
	keepAll(t, s, sample.Decoded, 2)
	keepAll(t, s, sample.Prepared, 2)
	s.Close()
	s = open(t, dir, Options{Budget: 6 * unit})
	readDataset(t, s, "/new", 2)
	equal(t, "present", share(t, s, 0).Present, [...]int64{4 * unit, 2 * unit, 0})

	used, _ := sampleNumber(sample.Decoded, 0)
	unread, _ := sampleNumber(sample.Decoded, 1)
	must(t, s.update(func() error { s.index.find(used).used, s.index.find(unread).used = 1, 1; return nil }))
	must(t, s.UseSamples([]Key{used}))
	dropped, err := s.DropSamples(sample.Decoded, time.Now().Add(-time.Hour), 9)
	must(t, err)
	equal(t, "dropped", dropped, 1)
	_, _, err = s.ReadSample(used)
	must(t, err)
}

func TestAFailureAtAnyStepOfKeepingASampleLeavesTheCacheSound(t *testing.T) {
	for step, failed := 1, true; failed; step++ {
		dir, left := t.TempDir(), -1
		s := open(t, dir, Options{fault: func(string) error {
			if left--; left == 0 {
				return os.ErrInvalid
			}
			return nil
		}})
		left = step
		_, _ = keepSamples(s, sample.Decoded, 2)
		failed, left = left <= 0, -1
		keepAll(t, s, sample.Decoded, 2)
		s.Close()
		audit(t, open(t, dir, Options{}))
	}
}
