package protocol

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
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

func TestLayoutMatchesTheInterposers(t *testing.T) {
	compiler, err := exec.LookPath("cc")
	if err != nil {
		t.Skip("no C compiler")
	}
	var b *Board
	var s slot
	facts := unsafe.Offsetof(s.facts)
	want := map[string]uintptr{
		"sizeof(struct board)": unsafe.Sizeof(*b), "sizeof(struct slot)": unsafe.Sizeof(s), "sizeof(struct event)": eventHeader,
		"BOARD_MAGIC": magic, "NAME_LIMIT": textLimit, "WAYS": ways, "IGNORE": uintptr(Ignore), "LATE": uintptr(Late),
		"NOTE": uintptr(Note), "MISSED": Missed, "8 * DROPPED": unsafe.Offsetof(b.Counters.Dropped),
	}
	for name, offset := range map[string]uintptr{
		"token": unsafe.Offsetof(b.token), "revalidate": unsafe.Offsetof(b.revalidate), "heartbeat": unsafe.Offsetof(b.Heartbeat),
		"memory_budget": unsafe.Offsetof(b.MemoryBudget), "generation": unsafe.Offsetof(b.Generation),
		"incarnation": unsafe.Offsetof(b.Incarnation), "resting": unsafe.Offsetof(b.Resting), "sweep": unsafe.Offsetof(b.Sweep),
		"published": unsafe.Offsetof(b.published), "doorbell": unsafe.Offsetof(b.doorbell), "head": unsafe.Offsetof(b.head),
		"tail": unsafe.Offsetof(b.tail), "counters": unsafe.Offsetof(b.Counters), "bells": unsafe.Offsetof(b.bells),
		"socket": unsafe.Offsetof(b.socket), "copies": unsafe.Offsetof(b.copies), "engine_only": unsafe.Offsetof(b.EnginePID),
		"slots": unsafe.Offsetof(b.slots), "marks": unsafe.Offsetof(b.marks), "ring": unsafe.Offsetof(b.ring),
	} {
		want["offsetof(struct board, "+name+")"] = offset
	}
	for name, offset := range map[string]uintptr{
		"state": unsafe.Offsetof(s.state), "generation": unsafe.Offsetof(s.generation), "key": unsafe.Offsetof(s.key),
		"checked": unsafe.Offsetof(s.checked), "serial": unsafe.Offsetof(s.serial), "device": facts,
		"size": facts + unsafe.Offsetof(s.facts.Size), "changed": facts + unsafe.Offsetof(s.facts.Changed),
		"block_size": facts + unsafe.Offsetof(s.facts.BlockSize),
	} {
		want["offsetof(struct slot, "+name+")"] = offset
	}
	program := "#include \"board.h\"\n#include <stddef.h>\n"
	for expression, value := range want {
		program += fmt.Sprintf("_Static_assert(%s == %dULL, \"Go has %[2]d\");\n", expression, value)
	}
	check := exec.Command(compiler, "-fsyntax-only", "-I../../preload/base", "-xc", "-")
	check.Stdin = strings.NewReader(program)
	if output, err := check.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// reserve and publish are the two halves of preload/base/board.c's post.
func reserve(b *Board, e Event) (first uint64) {
	data := binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(nil, uint16(e.Kind)), uint16(len(e.Text)))
	data, _ = binary.Append(data, binary.LittleEndian, struct {
		PID        int32
		Time, A, B int64
		Who        [4]int32
	}{e.PID, e.Time, e.A, e.B, [4]int32{e.Thread, e.Rank, e.Worker}})
	data = append(data, e.Text...)
	for first = b.head.Load(); len(data) > 0; {
		data = data[copy(b.ring[(b.head.Add(1)-1)%cellCount].text[:], data):]
	}
	return first
}

func publish(b *Board, first uint64) { b.ring[first%cellCount].sequence.Store(first + 1) }

func TestEventsComeOutAsTheyWentIn(t *testing.T) {
	b := newBoard(t)
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.Uint64Range(cellCount-100, cellCount+100).Draw(t, "start") + b.head.Load()/cellCount*cellCount + cellCount
		b.head.Store(start)
		b.tail.Store(start)
		var want []Event
		for i, length := range rapid.SliceOfN(rapid.IntRange(0, textLimit), 1, 20).Draw(t, "lengths") {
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
	good := frame(`{"loader":"l","plan":3,"kind":"samples","end":9}`, entries...)
	got, err := ReadMessage(bytes.NewReader(good))
	if want := (Message{Loader: "l", Plan: 3, Kind: Samples, End: 9, Entries: entries}); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for cause, bad := range map[string][]byte{
		"over the limit": {0xff, 0xff, 0xff, 0xff},
		"ends early":     good[:len(good)-1],
		"unknown kind":   frame(`{"kind":"other"}`),
		"bad header":     frame(`[`),
		"bad plan entry": frame(`{"kind":"held"}`, Entry{Path: "relative"}),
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
	f.Fuzz(func(t *testing.T, garbage []byte, cells uint8) {
		for range cells {
			at := b.head.Add(1) - 1
			garbage = garbage[copy(b.ring[at%cellCount].text[:], garbage):]
			publish(b, at)
		}
		if b.Reader().Read(nil); b.tail.Load() != b.head.Load() {
			t.Fatalf("stopped at %d of %d", b.tail.Load(), b.head.Load())
		}
	})
}
