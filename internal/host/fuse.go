package host

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// fuseServer is a process that may be serving a FUSE mount.
type fuseServer struct {
	folder      string // its folder in /proc
	args        []string
	environment []string          // empty for another user's process, as are links and workDirs
	links       map[string]string // the paths of its first descriptors and its working directory, by their links in /proc
	workDirs    []string          // where its relative arguments may start
	points      []string          // where it sees the mount
	started     time.Time
}

// describeServer says what the server of a FUSE mount was told to show. It fails unless just one answer can be found.
func (ms Mounts) describeServer(m Mount, depth int) (about string, folders uint64, ok bool) {
	processes, _ := procfs.AllProcs() // without /proc there is no server to be found
	for _, process := range processes {
		server := asServer(process, m)
		if server == nil {
			continue
		}
		told, shown, certain := server.describe(ms, depth)
		if !certain || ok && told != about {
			return "", 0, false
		}
		about, folders, ok = told, shown, true
	}
	return about, folders, ok
}

// asServer returns nil unless a process has the mount's connection and names its mount point.
// Another user's descriptors cannot be seen, and then the process must be the mount's owner and have its type's name.
func asServer(process procfs.Proc, m Mount) *fuseServer {
	s := &fuseServer{folder: "/proc/" + strconv.Itoa(process.PID)}
	if visible := s.readDescriptors(); visible && !s.hasConnection(m) || !visible && !resemblesServer(process, m) {
		return nil
	}
	stat, err := process.Stat()
	if s.args, _ = process.CmdLine(); err != nil || len(s.args) < 2 {
		return nil
	}
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // cannot fail for this clock
	const tick = 10 * time.Millisecond                  // the start is rounded down to one
	s.started = time.Now().Add(time.Duration(stat.Starttime+1)*tick - time.Duration(uptime.Nano()))
	s.environment, _ = process.Environ()
	if dir, _ := process.Cwd(); dir != "" {
		s.links[s.folder+"/cwd"] = dir
		s.workDirs = []string{dir, s.variable("PWD")} // a daemon has left the folder that it was started in
	}
	for _, seen := range readMounts(s.folder + "/mountinfo") {
		if seen.Device == m.Device {
			s.points = append(s.points, seen.Point)
		}
	}
	if !slices.ContainsFunc(s.args[1:], s.isMountPoint) {
		return nil
	}
	return s
}

// readDescriptors reads only the first ones, which a server opens before it serves.
func (s *fuseServer) readDescriptors() (visible bool) {
	const most = 64
	dir, err := os.Open(s.folder + "/fd")
	if err != nil {
		return false
	}
	defer dir.Close()
	numbers, _ := dir.Readdirnames(most) // a process that has ended has none
	s.links = map[string]string{}
	for _, number := range numbers {
		link := s.folder + "/fd/" + number
		if target, err := os.Readlink(link); err == nil {
			s.links[link] = strings.TrimSuffix(target, deleted)
		}
	}
	return len(s.links) > 0 || len(numbers) == 0
}

// hasConnection accepts any FUSE connection on kernels before 6.16, which do not say which it is.
func (s *fuseServer) hasConnection(m Mount) bool {
	for link, target := range s.links {
		if target != "/dev/fuse" {
			continue
		}
		if connection := descriptorInfo(link, "fuse_connection"); connection == "" || connection == fmt.Sprint(unix.Minor(m.Device)) {
			return true
		}
	}
	return false
}

func descriptorInfo(link, field string) string {
	text, _ := os.ReadFile(strings.Replace(link, "/fd/", "/fdinfo/", 1)) // it may have been closed
	_, value, _ := strings.Cut(string(text), "\n"+field+":")
	value, _, _ = strings.Cut(value, "\n")
	return strings.TrimSpace(value)
}

func resemblesServer(process procfs.Proc, m Mount) bool {
	name, _ := process.Comm()
	if name == "" || !strings.HasPrefix(m.Type, "fuse."+name) && (m.Type != "fuse" || !strings.HasPrefix(m.Source, name)) {
		return false
	}
	status, err := process.NewStatus()
	return err == nil && fmt.Sprint(status.UIDs[0]) == m.option("user_id")
}

func (s *fuseServer) variable(name string) string {
	for _, pair := range s.environment {
		if value, found := strings.CutPrefix(pair, name+"="); found {
			return value
		}
	}
	return ""
}

// candidatePaths returns the absolute paths that a word may stand for.
func (s *fuseServer) candidatePaths(word string) (paths []string) {
	if filepath.IsAbs(word) {
		return []string{filepath.Clean(word)}
	}
	for _, dir := range s.workDirs {
		if filepath.IsAbs(dir) && word != "" {
			paths = append(paths, filepath.Join(dir, word))
		}
	}
	return paths
}

func (s *fuseServer) isMountPoint(word string) bool {
	return slices.ContainsFunc(s.candidatePaths(word), func(path string) bool {
		if slices.Contains(s.points, path) {
			return true
		}
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		return err == nil && slices.Contains(s.points, filepath.Join(dir, filepath.Base(path)))
	})
}

var (
	storeVariable  = regexp.MustCompile(`^(AWS_(ENDPOINT_URL|PROFILE|CONFIG_FILE)|AZURE_STORAGE_ACCOUNT|STORAGE_EMULATOR_HOST)`)
	secretVariable = regexp.MustCompile(`^[^=]*(KEY|TOKEN|SECRET|PASS)`)
	ownDescriptor  = regexp.MustCompile(`^/(?:dev|proc/self)/fd/(\d+)$`)
)

// settings returns the variables and the usual files by which the program may be told where its store is.
// Keys are left out, since they are renewed.
func (s *fuseServer) settings() (words []string) {
	program := filepath.Base(s.args[0])
	for _, pair := range s.environment {
		if (strings.HasPrefix(pair, strings.ToUpper(program)+"_") || storeVariable.MatchString(pair)) && !secretVariable.MatchString(pair) {
			words = append(words, pair)
		}
	}
	slices.Sort(words)
	if home := s.variable("HOME"); home != "" {
		words = append(words, home+"/.config/"+program+"/"+program+".conf", home+"/."+program+".conf")
	}
	return words
}

// describe returns the server's words, less its mount point, with the identity of each file that they name.
// It is not certain if the words name no source, or a file that may not be the one that the server found.
func (s *fuseServer) describe(ms Mounts, depth int) (about string, folders uint64, certain bool) {
	args := slices.DeleteFunc(slices.Clone(s.args[1:]), s.isMountPoint)
	if !slices.ContainsFunc(args, func(word string) bool { return !strings.HasPrefix(word, "-") || strings.Contains(word, "=") }) {
		return "", 0, false
	}
	var all, shown []string
	for i, word := range append(args, s.settings()...) {
		all = append(all, word)
		parts := strings.FieldsFunc(word, func(c rune) bool { return c == ',' || c == '=' || c == ':' })
		for _, part := range slices.Compact(append([]string{word}, parts...)) {
			file, certain := s.find(part)
			if !certain {
				return "", 0, false
			}
			if file == (namedFile{}) {
				continue
			}
			identity, ok := ms.identify(file.reach, file.name, depth)
			if !ok {
				return "", 0, false
			}
			if all = append(all, identity); file.folder && part == word && i < len(args) {
				shown = append(shown, identity)
			}
		}
	}
	if len(shown) > 0 {
		folders = hash(strings.Join(shown, "\x00"))
	}
	return strings.Join(all, "\x00"), folders, true
}

// namedFile is a file or folder that a server's word names.
type namedFile struct {
	reach, name string
	folder      bool
}

// find returns the zero namedFile for a word that names nothing, or a log. It prefers what the server
// has open, since a name may have been given to another file after the server started.
func (s *fuseServer) find(word string) (_ namedFile, certain bool) {
	if link := s.linkTo(word); link != "" {
		file, certain := s.throughLink(link)
		// A server also opens a folder for a moment to list it, and then uses the number for something else.
		if target, _ := os.Readlink(link); strings.TrimSuffix(target, deleted) == s.links[link] {
			return file, certain
		}
	}
	if len(s.workDirs) == 0 && !filepath.IsAbs(word) && strings.ContainsAny(word, "./") && !strings.ContainsAny(word, ",=:") && !isNumeric(word) {
		return namedFile{}, false // a relative path of another user's process
	}
	for _, path := range s.candidatePaths(word) {
		if slices.ContainsFunc(s.points, func(point string) bool { return Within(path, point) }) {
			continue
		}
		name, err := filepath.EvalSymlinks(path)
		if err != nil {
			if os.IsPermission(err) {
				return namedFile{}, false
			}
			continue
		}
		if info, err := os.Stat(name); err == nil && (info.IsDir() || info.Mode().IsRegular()) {
			return namedFile{name, name, info.IsDir()}, !s.replacedSinceStart(path) && !s.replacedSinceStart(name)
		}
	}
	return namedFile{}, true
}

// throughLink describes what the server has open. It is reached by its name if that still leads to it.
func (s *fuseServer) throughLink(link string) (_ namedFile, certain bool) {
	flags, _ := strconv.ParseInt(descriptorInfo(link, "flags"), 8, 64) // a working directory has none
	if flags&(unix.O_WRONLY|unix.O_APPEND) != 0 {
		return namedFile{}, true
	}
	info, err := os.Stat(link)
	if err != nil {
		return namedFile{}, false
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return namedFile{}, info.Mode()&(os.ModeDevice|os.ModeCharDevice) != os.ModeDevice
	}
	file := namedFile{link, s.links[link], info.IsDir()}
	if named, err := os.Stat(file.name); err == nil && os.SameFile(info, named) {
		file.reach = file.name
	}
	return file, flags&unix.O_RDWR == 0
}

// isNumeric knows a flag, or a value such as 0.5s.
func isNumeric(word string) bool { return word[0] == '-' || word[0] >= '0' && word[0] <= '9' }

// linkTo returns the link in /proc through which the server holds what a word names, or "".
func (s *fuseServer) linkTo(word string) string {
	if number := ownDescriptor.FindStringSubmatch(word); number != nil {
		return s.folder + "/fd/" + number[1]
	}
	// A relative word may start in a folder that is no longer known.
	ending := "/" + strings.TrimLeft(filepath.Clean(word), "./")
	first := ""
	for link, target := range s.links {
		if (target == filepath.Clean(word) || !filepath.IsAbs(word) && ending != "/" && strings.HasSuffix(target, ending)) && (first == "" || link < first) {
			first = link
		}
	}
	return first
}

// replacedSinceStart reports whether a name may have led elsewhere when the server started.
// A folder that has only gained or lost files has equal change and modification times.
func (s *fuseServer) replacedSinceStart(path string) bool {
	x, err := Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME)
	changed := x.Ctime
	if x.Mode&unix.S_IFMT == unix.S_IFDIR && x.Ctime == x.Mtime {
		changed = x.Btime
	}
	return err != nil || Nanoseconds(changed) > s.started.UnixNano()
}
