// Package profile records what a command's start asks of remote storage, and asks for it ahead of the command's next run.
package profile

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gofetch/internal/atomicfile"
	"gofetch/internal/protocol"
)

const (
	magic = "gofetch profile 1\x00"
	// The limits of one profile, and of a cache directory's.
	stepLimit, textLimit, profileLimit = 1 << 16, 16 << 20, 64
)

var errDamaged = errors.New("it is damaged, or of another version")

// Kind says what a step did.
type Kind byte

// The kinds, as they are stored.
const (
	Look Kind = 's'
	List Kind = 'l'
	Miss Kind = 'x' // of a file in this folder
	Open Kind = 'o' // of code
	Load Kind = 'm' // a range of a shared library
	Read Kind = 'r' // an open of data, or a range of it
)

// Step is one thing that a start did. Only a Load or a Read has a range, and only a Read the number of its thread.
type Step struct {
	Kind                   Kind
	Offset, Length, Reader int64
	Path                   string
}

func (s *Step) end() int64 { return s.Offset + s.Length }

// Profile is a command's start. It is stored as gzip of fields that each end with NUL: the magic, the name,
// and for each step its kind, offset, length, reader (if it has one) and path, with spaces between them.
type Profile struct {
	Name  string
	Steps []Step
}

// NameOf returns what stays the same when a command's arguments change: its folder, its program, and its script or module.
func NameOf(folder, command string) string {
	words := strings.Fields(command)
	for i := 1; i < len(words); i++ {
		if words[i-1] == "-m" || strings.HasSuffix(words[i], ".py") || strings.HasSuffix(words[i], ".sh") {
			return fmt.Sprintf("%s %s in %s", words[0], words[i], folder)
		}
	}
	return fmt.Sprintf("%s in %s", strings.Join(words[:min(len(words), 1)], ""), folder)
}

func folderIn(root string) string { return filepath.Join(root, "profiles") }

func pathOf(root, name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s/%x.gz", folderIn(root), sum[:12])
}

func decode(from io.Reader) (p Profile, err error) {
	unzipped, err := gzip.NewReader(from)
	if err != nil {
		return p, errDamaged
	}
	text, err := io.ReadAll(io.LimitReader(unzipped, textLimit+32*stepLimit))
	fields := strings.Split(strings.TrimPrefix(string(text), magic), "\x00")
	if err != nil || !bytes.HasPrefix(text, []byte(magic)) || len(fields) < 2 || len(fields) > stepLimit+2 || fields[len(fields)-1] != "" {
		return p, errDamaged
	}
	for _, field := range fields[1 : len(fields)-1] {
		var s Step
		numbers, path, _ := strings.Cut(field, " /")
		_, err := fmt.Sscanf(numbers, "%c %d %d", &s.Kind, &s.Offset, &s.Length)
		if err == nil && s.Kind == Read {
			_, err = fmt.Sscanf(numbers, "r %d %d %d", &s.Offset, &s.Length, &s.Reader)
		}
		if s.Path = "/" + path; err != nil || !protocol.ValidPath(s.Path) || s.Offset < 0 || s.Length < 0 || s.end() < 0 || s.Kind != Read && s.Length > longestLoad {
			return Profile{}, errDamaged
		}
		p.Steps = append(p.Steps, s)
	}
	p.Name = fields[0]
	return p, nil
}

func (p *Profile) encode(to io.Writer) error {
	zipped, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // the level is valid
	out := bufio.NewWriter(zipped)
	fmt.Fprintf(out, "%s%s\x00", magic, p.Name)
	for _, s := range p.Steps {
		if fmt.Fprintf(out, "%c %d %d ", s.Kind, s.Offset, s.Length); s.Kind == Read {
			fmt.Fprintf(out, "%d ", s.Reader)
		}
		fmt.Fprintf(out, "%s\x00", s.Path)
	}
	return cmp.Or(out.Flush(), zipped.Close())
}

func read(path string) (Profile, error) {
	file, err := os.Open(path)
	if err != nil {
		return Profile{}, err
	}
	defer file.Close()
	return decode(file)
}

// save writes the profile below a cache's root, which only its owner can enter, and removes the oldest past the limit.
func (p *Profile) save(root string) error {
	if err := os.Mkdir(folderIn(root), 0o700); err != nil && !os.IsExist(err) {
		return err
	}
	if err := atomicfile.Write(pathOf(root, p.Name), p.encode); err != nil {
		return err
	}
	all := stored(root)
	for _, old := range all[min(len(all), profileLimit):] {
		_ = os.Remove(old.path) // another engine may have
	}
	return nil
}

// Listing describes a stored profile.
type Listing struct {
	Command  string    `json:"command"`
	Steps    int       `json:"steps"`
	Bytes    int64     `json:"bytes"`
	LastUsed time.Time `json:"last_used"`

	path string
}

// stored returns the profiles without reading them, the latest first.
func stored(root string) []Listing {
	all := []Listing{}
	names, _ := os.ReadDir(folderIn(root)) // with no folder there are none
	for _, name := range names {
		if info, err := name.Info(); err == nil && strings.HasSuffix(name.Name(), ".gz") {
			all = append(all, Listing{Bytes: info.Size(), LastUsed: info.ModTime(), path: filepath.Join(folderIn(root), name.Name())})
		}
	}
	slices.SortFunc(all, func(a, b Listing) int { return b.LastUsed.Compare(a.LastUsed) })
	return all
}

// All returns the profiles below a cache's root, the latest first.
func All(root string) []Listing {
	all := stored(root)
	for i := range all {
		p, _ := read(all[i].path)
		all[i].Command, all[i].Steps = cmp.Or(p.Name, "(damaged)"), len(p.Steps)
	}
	return all
}

// Clear removes them.
func Clear(root string) (err error) {
	for _, p := range stored(root) {
		err = errors.Join(err, os.Remove(p.path))
	}
	return err
}
