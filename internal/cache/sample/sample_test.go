package sample

import (
	"encoding/hex"
	"testing"

	"pgregory.net/rapid"
)

func TestAnEntryIsAcceptedOnlyWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Header{Kind: rapid.SampledFrom([]Kind{Decoded, Prepared}).Draw(t, "kind"), Key: [16]byte{1}, Content: [16]byte{2}}
		entry := Make(want, rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "payload"))
		if got, err := Check(entry); got != want || err != nil {
			t.Fatalf("got %v, %v", got, err)
		}
		at := rapid.IntRange(0, len(entry)-1).Draw(t, "at")
		if _, err := Check(entry[:at]); err == nil {
			t.Fatal("a cut entry passed")
		}
		entry[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		if _, err := Check(entry); err == nil {
			t.Fatal("a changed entry passed")
		}
	})
}

// The value is Python's hashlib.blake2b(b"abc", digest_size=16).
func TestContentIsHashedAsTheJobDoes(t *testing.T) {
	if got := ContentOf([]byte("abc")); hex.EncodeToString(got[:]) != "cf4ab791c62b8d2b2109c90275287816" {
		t.Fatalf("got %x", got)
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(Make(Header{Kind: Decoded}, []byte("pixels")))
	f.Fuzz(func(t *testing.T, entry []byte) {
		if header, err := Check(entry); err == nil && header.Kind != Decoded && header.Kind != Prepared {
			t.Fatalf("an entry of kind %d passed", header.Kind)
		}
	})
}
