package protocol

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unsafe"

	"pgregory.net/rapid"
)

func newBoard(t testing.TB) *Board {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "board"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	b, err := Create(file, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

func TestRepeatedNotesLeaveRoomForOthers(t *testing.T) {
	b := newBoard(t)
	for i := range 100 {
		b.Note("said once")
		b.Note(fmt.Sprintf("%q (%d MB) does not fit", fmt.Sprint(`/a"b`, i), i))
		b.Note(fmt.Sprintf("a fetch failed: error %d", i))
		b.Note(fmt.Sprintf("%q is not read ahead, for a reason", fmt.Sprint(strings.Repeat("/long", 200), i)))
	}
	b.Note("the last")
	if notes := b.Notes(); len(notes) != 8 || notes[7] != "the last" || !strings.HasSuffix(notes[3], "for a reason") {
		t.Errorf("%q", notes)
	}
}

func TestWordsWithDifferentWritersShareNoCacheLine(t *testing.T) {
	b := newBoard(t)
	lines := map[uintptr]string{}
	for name, word := range map[string]unsafe.Pointer{
		"generation": unsafe.Pointer(&b.Generation), "heartbeat": unsafe.Pointer(&b.Heartbeat), "engineWake": unsafe.Pointer(&b.engineWake),
		"head": unsafe.Pointer(&b.head), "tail": unsafe.Pointer(&b.tail), "hits": unsafe.Pointer(&b.Counters.Hits),
		"batches": unsafe.Pointer(&b.Counters.LoopWait), "planned": unsafe.Pointer(&b.Counters.Planned),
		"mode": unsafe.Pointer(&b.Guesses.Mode), "ready": unsafe.Pointer(&b.Guesses.Ready),
	} {
		line := (uintptr(word) - uintptr(unsafe.Pointer(b))) / 64
		if other, taken := lines[line]; taken {
			t.Errorf("%s and %s share a line", name, other)
		}
		lines[line] = name
	}
}

func TestWhatIsData(t *testing.T) {
	for name, want := range map[string][2]bool{
		"/data/a.jpg": {}, "/dev/shm/a.jpg": {}, "/data/etc/a.npy": {}, "/data.py/a": {},
		"/data/a.py": {true, false}, "/dev/null": {true, false}, "/dev/shm/site-packages/a.txt": {true, false}, "/opt/libz.so.1": {true, false},
		"/data/a.c": {false, true}, "/data/.git/index": {false, true}, "/usr/share/fonts/a.ttf": {false, true},
	} {
		if got := [2]bool{NotData(name), OfTheSystem(name)}; got != want {
			t.Errorf("%s: NotData and OfTheSystem are %v, want %v", name, got, want)
		}
	}
}

// reserve and publish are the two halves of preload/base/board.c's ring_post.
func reserve(b *Board, e Event) (first uint64) {
	data := binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(nil, uint16(e.Kind)), uint16(len(e.Text)))
	data, _ = binary.Append(data, binary.LittleEndian, struct {
		PID        int32
		Time, A, B int64
		Who        [4]int32
	}{e.PID, e.Time, e.A, e.B, [4]int32{e.Thread, e.Rank, e.Worker}})
	data = append(data, e.Text...)
	for first = b.head.Load(); len(data) > 0; {
		data = data[copy(b.ring[(b.head.Add(1)-1)%cells].text[:], data):]
	}
	return first
}

func publish(b *Board, first uint64) { b.ring[first%cells].sequence.Store(first + 1) }

func TestEventsComeOutAsTheyWentIn(t *testing.T) {
	b := newBoard(t)
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.Uint64Range(cells-100, cells+100).Draw(t, "start") + b.head.Load()/cells*cells + cells
		b.head.Store(start)
		b.tail.Store(start)
		var want []Event
		for i, length := range rapid.SliceOfN(rapid.IntRange(0, nameLimit), 1, 20).Draw(t, "lengths") {
			want = append(want, Event{Kind: Opened, PID: int32(i), Thread: 7, Rank: -1, Worker: 3, Time: 5, A: -1, B: int64(length), Text: strings.Repeat("é", length)[:length]})
			publish(b, reserve(b, want[i]))
		}
		if got := b.Reader().Read(nil); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAKilledWritersReservationIsSkipped(t *testing.T) {
	b := newBoard(t)
	reserve(b, Event{Kind: Ask, Text: strings.Repeat("x", 500)})
	publish(b, reserve(b, Event{Kind: Note, Text: "after"}))
	reader := b.Reader()
	if got := reader.Read(nil); len(got) != 0 {
		t.Fatalf("a writer got no time to finish: %v", got)
	}
	reader.stuckSince -= 2 * int64(stuckAfter)
	if got := reader.Read(nil); len(got) != 1 || got[0].Text != "after" {
		t.Fatalf("got %v", got)
	}
}

func TestAFullSetGivesUpItsOldestAndATornSlotHeals(t *testing.T) {
	b := newBoard(t)
	b.slots[0].sequence.Store(7)
	for i := range uint64(ways + 1) {
		b.Publish(Key{0, i + 1}, Slot{State: Copy, Checked: int64(i+3) % ways})
	}
	for i := range ways {
		if s := &b.slots[i]; s.sequence.Load()%2 != 0 || s.checked == 0 || s.state != Copy {
			t.Errorf("slot %d has sequence %d, state %d, checked at %d", i, s.sequence.Load(), s.state, s.checked)
		}
	}
}

func frame(header string, entries ...Entry) []byte {
	body := []byte(header + "\n")
	for _, e := range entries {
		body, _ = binary.Append(body, binary.LittleEndian, [3]int64{e.Batch, e.Offset, e.Length})
		body = append(binary.LittleEndian.AppendUint16(body, uint16(len(e.Path))), e.Path...)
	}
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func TestMessages(t *testing.T) {
	entries := []Entry{{0, 0, 0, "/a b/\xff\n.png"}, {7, 4096, 10, "/rows"}}
	good := frame(`{"loader":"l","plan":3,"kind":"ordered","end":9}`, entries...)
	got, err := ReadMessage(bytes.NewReader(good))
	if want := (Message{Loader: "l", Plan: 3, Kind: Ordered, End: 9, Entries: entries}); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for cause, bad := range map[string][]byte{
		"over the limit": {0xff, 0xff, 0xff, 0xff},
		"ends early":     good[:len(good)-1],
		"unknown kind":   frame(`{"kind":"other"}`),
		"bad header":     frame(`[`),
		"bad plan entry": frame(`{"kind":"open-files"}`, Entry{Path: "relative"}),
	} {
		if _, err := ReadMessage(bytes.NewReader(bad)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want an error about %q, got %v", cause, err)
		}
	}
}

func FuzzParseMessage(f *testing.F) {
	f.Add(frame(`{"kind":"stream"}`, Entry{1, 2, 3, "/a"})[4:])
	f.Fuzz(func(t *testing.T, body []byte) {
		m, _ := parseMessage(body)
		for _, e := range m.Entries {
			if !ValidPath(e.Path) || e.Offset+e.Length < 0 {
				t.Fatalf("accepted %+v", e)
			}
		}
	})
}

func FuzzRing(f *testing.F) {
	b := newBoard(f)
	f.Add([]byte{1, 0, 200, 0}, uint8(3))
	f.Fuzz(func(t *testing.T, garbage []byte, count uint8) {
		for range count {
			at := b.head.Add(1) - 1
			garbage = garbage[copy(b.ring[at%cells].text[:], garbage):]
			publish(b, at)
		}
		if b.Reader().Read(nil); b.tail.Load() != b.head.Load() {
			t.Fatalf("stopped at %d of %d", b.tail.Load(), b.head.Load())
		}
	})
}
