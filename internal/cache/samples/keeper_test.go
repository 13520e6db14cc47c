package samples

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/sample"
	"gofetch/internal/protocol"
)

type mapOfSamples map[[16]byte][]byte

func (m mapOfSamples) GetSample(_ context.Context, content [16]byte) ([]byte, error) {
	return m[content], nil
}

func (m mapOfSamples) PutSample(_ context.Context, content [16]byte, entry []byte) error {
	m[content] = entry
	return nil
}

func newBoard(t *testing.T) *protocol.Board {
	file, err := os.Create(filepath.Join(t.TempDir(), "board"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	board, err := protocol.Create(file, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(board.Close)
	return board
}

// keeperWith returns the samples' keeper of a machine of its own, with credit.
func keeperWith(t *testing.T, peers Peers) *Keeper {
	board := newBoard(t)
	store, err := disk.Open(t.TempDir(), disk.Options{Budget: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	k := New(board, Options{DecodedSize: -1, Peers: peers, DatasetName: func(string) string { return disk.Unplanned }, Note: func(s string) { t.Error(s) }})
	k.store, k.split.shares[sample.Decoded] = store, 1<<20
	k.grant(sample.Decoded)
	return k
}

func TestOnlyAWholeDecodedSampleOfTheSameFileComesFromAnotherMachine(t *testing.T) {
	encoded, peers := filepath.Join(t.TempDir(), "a.jpg"), mapOfSamples{}
	if err := os.WriteFile(encoded, []byte("an image"), 0o600); err != nil {
		t.Fatal(err)
	}
	header := sample.Header{Kind: sample.Decoded, Key: [16]byte{7}, Content: sample.ContentOf([]byte("an image"))}
	key, first := disk.SampleKey(header.Key), keeperWith(t, peers)
	if err := first.store.WriteDraft(key, sample.Make(header, []byte("pixels"))); err != nil {
		t.Fatal(err)
	}
	first.Handle(&protocol.Event{A: int64(key.Low), B: int64(key.High), Text: protocol.WroteDecoded})
	first.applyEvents()
	(<-first.tasks)(t.Context())
	whole := peers[header.Content]
	for name, entry := range map[string][]byte{
		"whole": whole, "cut": whole[:len(whole)-1], "absent": nil,
		"prepared":       sample.Make(sample.Header{Kind: sample.Prepared, Key: header.Key, Content: header.Content}, nil),
		"another file's": sample.Make(sample.Header{Kind: sample.Decoded, Key: header.Key}, nil),
	} {
		second := keeperWith(t, mapOfSamples{header.Content: entry})
		second.bring(t.Context(), second.store, encoded)
		second.applyEvents()
		if _, _, err := second.store.ReadSample(key); (err == nil) != (name == "whole") {
			t.Errorf("%s: reading it gave %v", name, err)
		}
	}
}

func TestCostsAreForOneSampleAndLeaveOutPauses(t *testing.T) {
	const ms = int64(time.Millisecond)
	var meter costMeter
	var now [quantities]int64
	for batch := range 20 { // of ten samples, half of them hits
		for quantity, more := range map[int]int64{
			sumElapsed: 50 * ms, sumLoopWait: 30 * ms, sumBatches: 1, sumSamples: 10, sumSampleTime: 35 * ms, sumProcessTime: 40 * ms,
			sumDecodes: 5, sumDecodeTime: 20 * ms, sumHits: 5, sumHitTime: 5 * ms, sumSavedTime: 20 * ms,
		} {
			now[quantity] += more
		}
		if batch == 10 {
			now[sumElapsed] += int64(time.Minute)
		}
		meter.add(now)
	}
	c := meter.costs(2, 1, 0)
	for name, pair := range map[string][2]float64{
		"decode": {c.Decode, 4e-3}, "hit": {c.Hit, 1e-3}, "augment": {c.Augment, 1e-3}, "other": {c.Other, 5e-4}, "step": {c.Step, 2e-3},
	} {
		if math.Abs(pair[0]-pair[1]) > 1e-9 {
			t.Errorf("%s: got %v, want %v", name, pair[0], pair[1])
		}
	}
}
