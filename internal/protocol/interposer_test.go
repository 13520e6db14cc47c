package protocol

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	largeFile = 8 << 20
	// `outside` is libc without the interposer, and so stands for another machine.
	jobPreamble = `
import ctypes, mmap, os, sys, time
path = sys.argv[1]
libc, outside = ctypes.CDLL(None), ctypes.CDLL("libc.so.6")
libc.fopen.restype = libc.fdopen.restype = ctypes.c_void_p
libc.fgets.restype = ctypes.c_char_p
room = ctypes.create_string_buffer(1 << 20)
def stream(): return ctypes.c_void_p(libc.fopen(path.encode(), b"r"))
def append(text, to=path):
    fd = outside.open(to.encode(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    os.write(fd, text), os.close(fd)
def on_copy(fd): return "/copies/" in os.readlink(f"/proc/self/fd/{fd}")
`
)

// scene is one data file and its copy, a board, and the real interposer in a Python job.
type scene struct {
	*testing.T
	board   *Board
	address string
	path    string
	stat    Stat
	// answer is what each ask about the file is answered with.
	answer Slot
}

func newScene(t *testing.T, contents []byte) *scene {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "board"))
	check(err)
	defer file.Close()
	s := &scene{T: t, path: filepath.Join(dir, "data.bin")}
	s.board, err = Create(file, time.Minute)
	check(err)
	t.Cleanup(s.board.Close)
	s.address = s.board.Address(file.Name())
	s.board.Heartbeat.Store(Now() + int64(time.Hour))

	copied := filepath.Join(dir, "copies/01/0000000000000001")
	check(os.MkdirAll(filepath.Dir(copied), 0o700))
	check(os.WriteFile(copied, contents, 0o600))
	check(unix.Chmod(copied, CopyMode&0o7777))
	check(s.board.SetCache(dir, filepath.Join(dir, "copies")))
	check(os.WriteFile(s.path, contents, 0o644))
	var found unix.Stat_t
	check(unix.Stat(s.path, &found))
	s.stat = Stat{
		Device: found.Dev, Inode: found.Ino, Size: found.Size, Modified: found.Mtim.Nano(), Changed: found.Ctim.Nano(),
		Mode: found.Mode, User: found.Uid, Group: found.Gid, Links: 1,
	}
	s.answer = Slot{State: Copy, Serial: 1, Stat: s.stat, Trust: time.Hour}
	return s
}

// run answers the job's asks until it ends, and returns what it printed and posted.
func (s *scene) run(script string) (output string, events map[EventKind][]Event) {
	s.Helper()
	library, _ := filepath.Abs("../../python/gofetch/libgofetch.so")
	if _, err := os.Stat(library); err != nil {
		s.Skip("the interposer has not been built")
	}
	python, _ := filepath.Abs("../../.venv/bin/python")
	job := exec.Command(python, "-I", "-c", jobPreamble+script, s.path)
	job.Env = []string{"LD_PRELOAD=" + library, BoardVariable + "=" + s.address}
	var printed strings.Builder
	job.Stdout, job.Stderr = &printed, &printed
	ended := make(chan error, 1)
	go func() { ended <- job.Run() }()

	events = map[EventKind][]Event{}
	for reader, last := s.board.Reader(), false; !last; reader.Wait(5 * time.Millisecond) {
		last = len(ended) > 0
		for _, event := range reader.Read(nil) {
			events[event.Kind] = append(events[event.Kind], event)
			if event.Kind == Ask {
				slot := s.answer
				if event.Text != s.path {
					slot = Slot{State: Ignore}
				}
				slot.Generation, slot.Checked = s.board.Generation.Load(), Now()
				s.board.Publish(s.board.KeyOf(event.Text), slot)
				s.board.Wake(s.board.KeyOf(event.Text))
			}
		}
	}
	if err := <-ended; err != nil {
		s.Fatalf("%v\n%s", err, &printed)
	}
	return strings.TrimSpace(printed.String()), events
}

// asks counts them, less those that were repeated because the answer was slow.
func asks(events map[EventKind][]Event) int {
	return len(slices.CompactFunc(events[Ask], func(a, b Event) bool { return a.B == b.B }))
}

func uses(events map[EventKind][]Event) string {
	var all []string
	for _, event := range events[Used] {
		all = append(all, fmt.Sprintf("%d in %d", event.A, event.B))
	}
	return strings.Join(all, ", ")
}

func TestEachWayOfReadingIsCounted(t *testing.T) {
	const open, end = "fd = os.open(path, 0); ", "; os.close(fd)"
	var scripts, want []string
	for _, row := range [][2]string{
		{"with open(path, 'rb') as f: f.read()", "8388608 in 1"},
		{open + "pass" + end, "0 in 0"},
		{open + "os.read(fd, 10); os.read(fd, 20); os.lseek(fd, 1 << 20, 0); os.readv(fd, [bytearray(5)] * 2)" + end, "40 in 2"},
		{open + "os.pread(fd, 10, 0); os.pread(fd, 10, 10); os.preadv(fd, [bytearray(7)], 5000)" + end, "27 in 2"},
		{open + "other = os.dup(fd); os.read(fd, 3)" + end + "; os.read(other, 4); os.close(other)", "7 in 1"},
		{open + "to = os.memfd_create(''); os.sendfile(to, fd, 100, 50); os.sendfile(to, fd, None, 9)" + end, "59 in 2"},
		{open + "to = os.open(path + '.out', os.O_WRONLY | os.O_CREAT); os.copy_file_range(fd, to, 600)" + end, "600 in 1"},
		{"f = stream(); libc.fread(room, 1, 10, f); libc.fgetc(f); libc.fseek(f, 1 << 20, 0); libc.fread(room, 1, 9, f); libc.fclose(f)", "20 in 2"},
		// As numpy.fromfile reads.
		{open + "f = ctypes.c_void_p(libc.fdopen(os.dup(fd), b'r')); libc.fread(room, 1, 70000, f); libc.fclose(f)" + end, "70000 in 1"},
		{open + "m = mmap.mmap(fd, 0, prot=mmap.PROT_READ)" + end + "; m.read(); m.close()", "8388608 in 1"},
		{open + "mmap.mmap(fd, 0, prot=mmap.PROT_READ).close()" + end, "0 in 0"},
		{open + "os.pread(fd, 5, 0); child = os.fork()\nif not child: os.pread(fd, 6, 0); os._exit(0)\nos.wait()" + end, "6 in 1, 5 in 1"},
		{"libc.fread(room, 1, 1 << 20, stream())", "1048576 in 1"}, // still open at the exit
	} {
		scripts, want = append(scripts, row[0]), append(want, row[1])
	}
	for _, state := range []State{Copy, Source} {
		s := newScene(t, make([]byte, largeFile))
		s.answer.State = state
		_, events := s.run(strings.Join(scripts, "\n"))
		if got, want := uses(events), strings.Join(want, ", "); got != want || events[Used][0].Text != s.path {
			t.Errorf("in state %d:\n got %s\nwant %s", state, got, want)
		}
	}
}

func TestOnlyLargeRemoteFilesAreCounted(t *testing.T) {
	const head, middle = "os.pread(os.open(path, 0), 9, 0)", "os.pread(os.open(path, 0), 9, 1 << 20)"
	unknownSize := func(s *scene) { s.answer = Slot{State: Uncached, Trust: time.Hour} }
	for name, row := range map[string]struct {
		size         int
		prepare      func(*scene)
		script, want string
	}{
		"small":                       {smallFileLimit, func(*scene) {}, head, ""},
		"local":                       {largeFile, func(s *scene) { s.answer.State = Local }, middle, ""},
		"in a local folder":           {largeFile, func(s *scene) { s.board.Publish(s.board.FamilyOf(s.path), Slot{State: Uncached}) }, middle, ""},
		"at rest":                     {largeFile, func(s *scene) { s.board.Resting.Store(1) }, middle, ""},
		"of unknown size":             {largeFile, unknownSize, head, ""},
		"shown to be large by a read": {largeFile, unknownSize, middle, "9 in 1"},
		"or by the job's fstat":       {largeFile, unknownSize, "open(path, 'rb', 0).read(9)", "9 in 1"},
	} {
		s := newScene(t, make([]byte, row.size))
		row.prepare(s)
		if _, events := s.run(row.script); uses(events) != row.want {
			t.Errorf("%s: got %q, want %q", name, uses(events), row.want)
		}
	}
}

func TestAnUnknownFileIsLookedUp(t *testing.T) {
	for name, row := range map[string]struct {
		prepare       func(*scene)
		output        string
		asks, unknown int
		hits          int64
	}{
		"with a copy":         {func(*scene) {}, "True True", 1, 0, 2},
		"with no trust":       {func(s *scene) { s.answer.Trust = 0 }, "True True", 2, 0, 2},
		"without a copy":      {func(s *scene) { s.answer = Slot{State: Uncached, Trust: time.Hour} }, "False False", 1, 2, 0},
		"in a local folder":   {func(s *scene) { s.board.Publish(s.board.FamilyOf(s.path), Slot{State: Uncached}) }, "False False", 0, 2, 0},
		"with an empty cache": {func(s *scene) { s.board.NoCopies.Store(1) }, "False False", 0, 2, 0},
	} {
		s := newScene(t, []byte("data"))
		s.board.Guesses.Mode.Store(Guessing)
		row.prepare(s)
		output, events := s.run("print(on_copy(os.open(path, 0)), on_copy(os.open(path, 0)))")
		unknown := slices.DeleteFunc(events[Opened], func(e Event) bool { return e.Text != s.path || e.A&Unknown == 0 })
		if output != row.output || asks(events) != row.asks || len(unknown) != row.unknown || row.asks > 0 && events[Ask][0].A != Unknown {
			t.Errorf("%s: %s, with %d unknown opens and the asks %+v", name, output, len(unknown), events[Ask])
		}
		// The lookup is not counted as a wait, but a later check is.
		c := &s.board.Counters
		if c.Hits.Load() != row.hits || c.Late.Load()+c.Misses.Load() != 0 || (c.OpenWait.Load() > 0) != (row.asks > 1) {
			t.Errorf("%s: %d hits, %d late, %d misses, %d ns waited", name, c.Hits.Load(), c.Late.Load(), c.Misses.Load(), c.OpenWait.Load())
		}
	}
}

func TestCodeAndSystemFilesCostNoAsk(t *testing.T) {
	var names, want []string
	for _, ends := range [][]string{notDataSuffixes, systemSuffixes, {".jpg", ".py.jpg", ""}} {
		for _, end := range ends {
			names = append(names, "/absent/name"+end)
		}
	}
	for _, folder := range slices.Concat(notDataFolders, dataFolders, systemFolders) {
		names = append(names, folder+"absent", "/absent"+folder+"name")
	}
	for _, part := range slices.Concat(notDataParts, systemParts) {
		names = append(names, "/absent/a"+part+"b")
	}
	for _, name := range names {
		if !NotData(name) && !OfTheSystem(name) {
			want = append(want, name)
		}
	}
	_, events := newScene(t, nil).run("import json, sqlite3, subprocess, decimal\nfor name in '" + strings.Join(names, " ") + "'.split(): libc.open(name.encode(), 0)")
	var got []string
	for _, event := range events[Ask] {
		got = append(got, event.Text)
	}
	if got = slices.Compact(got); !slices.Equal(got, want) {
		t.Errorf("asked about\n%q, want\n%q", got, want)
	}
}

func TestAReaderOfAnUntrustedCopySeesTheSourceGrow(t *testing.T) {
	const open, grow, wait = "fd = os.open(path, 0); assert on_copy(fd); ", "; append(b'two'); ", "time.sleep(0.15); "
	for script, want := range map[string]string{
		open + "os.read(fd, 9); os.read(fd, 9)" + grow + "print(os.read(fd, 9))":                                                              "b'two'",
		open + "other = os.dup(fd)" + grow + wait + "print(os.read(fd, 5), os.read(other, 9))":                                                `b'one\nt' b'wo'`,
		open + "pass" + grow + wait + "print(os.pread(fd, 9, 2))":                                                                             `b'e\ntwo'`,
		open + "pass" + grow + wait + "print(os.fstat(fd).st_size)":                                                                           "7",
		open + "pass" + grow + wait + "print(os.lseek(fd, 0, os.SEEK_END))":                                                                   "7",
		open + "pass" + grow + "print(os.stat(path).st_size)":                                                                                 "7",
		"f = stream(); libc.fread(room, 1, 9, f)" + grow + "libc.clearerr(f); print(libc.fgetc(f))":                                           "116",
		"f = stream(); libc.fgets(room, 9, f)" + grow + wait + "print(libc.fgets(room, 9, f))":                                                "b'two'",
		open + wait + "print(os.read(fd, 9), os.read(fd, 9), os.fstat(fd).st_size, on_copy(fd))":                                              `b'one\n' b'' 4 True`,
		open + "append(b'another file', path + '2'); outside.rename(path.encode() + b'2', path.encode()); " + wait + "print(os.read(fd, 99))": `b'one\n'`,
	} {
		s := newScene(t, []byte("one\n"))
		s.answer.Trust = 0
		if got, _ := s.run(script); got != want {
			t.Errorf("%s\nprinted %s, want %s", script, got, want)
		}
	}
}

func TestOnlyAChildThatCouldNotBeFollowedMakesChecksTooOld(t *testing.T) {
	const spawn = "os.waitpid(os.posix_spawn('/bin/true', ['true'], %s), 0)"
	for script, want := range map[string]uint32{
		"subprocess.run('/bin/true')":                                              0,
		"subprocess.run('/bin/true; /bin/true', shell=True)":                       0,
		"os.system('/bin/true')":                                                   0,
		"os.wait() if os.fork() else os._exit(0)":                                  0,
		fmt.Sprintf(spawn, "os.environ"):                                           0,
		fmt.Sprintf(spawn, "{}"):                                                   1,
		"subprocess.run('/bin/true', env={})":                                      1,
		"os.system('exec /usr/bin/env -i /bin/true')":                              1,
		"os.environ.clear(); os.system('/bin/true')":                               1,
		"subprocess.run([" + fmt.Sprintf("%q", os.Args[0]) + ", '-test.list=^$'])": 1, // a Go program
	} {
		s := newScene(t, nil)
		if s.run("import subprocess\n" + script); s.board.Generation.Load() != want {
			t.Errorf("%s left generation %d, want %d", script, s.board.Generation.Load(), want)
		}
	}
}

func TestSilenceCountsFromWhenTheJobNoticedIt(t *testing.T) {
	for name, row := range map[string]struct {
		noticed int64
		output  string
	}{
		"after both stood still": {0, "True"},
		"after a long silence":   {Now() - 2*heartbeatLimit, "False"},
	} {
		s := newScene(t, []byte("data"))
		s.board.Heartbeat.Store(Now() - 5*heartbeatLimit)
		s.board.silenceNoticed = row.noticed
		if output, _ := s.run("print(on_copy(os.open(path, 0)))"); output != row.output {
			t.Errorf("%s: the copy was opened: %s", name, output)
		}
	}
}
