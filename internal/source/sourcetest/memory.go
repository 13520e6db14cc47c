package sourcetest

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"gofetch/internal/source"
)

// Memory is a source.Backend for URLs that counts what is asked of it. Its zero value is an empty store.
type Memory struct {
	// Before, if set, comes before each "stat", "list", "open" and "read", and may delay it or make it fail.
	Before func(ctx context.Context, operation string) error
	// Lanes is what its readers give. Without a Stripe, that is source.FileStripe.
	Lanes source.Lanes

	// Requests counts stats, listings and ranges, Handles the readers that are open, and Bytes what has been read.
	Requests, Opens, Handles, Bytes atomic.Int64
	// Seeks counts the ranges that did not begin where their handle's last read had ended.
	Seeks atomic.Int64

	mu      sync.Mutex
	objects map[string]object
	version uint64
}

type object struct {
	file source.File
	data []byte
}

// Put makes or replaces an object, and describes it.
func (m *Memory) Put(url string, data []byte) *source.File {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.version++; m.objects == nil {
		m.objects = map[string]object{}
	}
	file := source.Object(url, int64(len(data)), 0, "", m.version)
	m.objects[url] = object{file, data}
	return &file
}

// Remove deletes an object.
func (m *Memory) Remove(url string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, url)
}

// Subject returns the store for Run, behind a wrapper of it.
func (m *Memory) Subject(b source.Backend) Subject {
	const root = "s3://memory/set"
	return Subject{
		Backend: b, Root: root,
		Put:    func(_ *testing.T, name string, data []byte) { m.Put(root+"/"+name, data) },
		Remove: func(name string) { m.Remove(root + "/" + name) },
	}
}

func (m *Memory) begin(ctx context.Context, operation string) error {
	if m.Before != nil {
		return m.Before(ctx, operation)
	}
	return nil
}

func (m *Memory) get(url string) (object, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	o, found := m.objects[url]
	if !found {
		return o, &fs.PathError{Op: "get", Path: url, Err: fs.ErrNotExist}
	}
	return o, nil
}

// Stat implements source.Backend.
func (m *Memory) Stat(ctx context.Context, url string, _ func(source.Place) bool) (source.File, error) {
	m.Requests.Add(1)
	if err := m.begin(ctx, "stat"); err != nil {
		return source.File{}, err
	}
	o, err := m.get(url)
	return o.file, err
}

// List implements source.Backend.
func (m *Memory) List(ctx context.Context, folder, after string, visit func(source.Entry) bool) error {
	m.Requests.Add(1)
	m.mu.Lock()
	objects := maps.Clone(m.objects)
	m.mu.Unlock()
	for _, url := range slices.Sorted(maps.Keys(objects)) {
		if name, below := strings.CutPrefix(url, strings.TrimSuffix(folder, "/")+"/"); below && name > after {
			if err := m.begin(ctx, "list"); err != nil || !visit(source.Entry{Name: name, File: new(objects[url].file)}) {
				return err
			}
		}
	}
	return ctx.Err()
}

// Open implements source.Backend.
func (m *Memory) Open(ctx context.Context, file *source.File) (source.Reader, error) {
	if err := m.begin(ctx, "open"); err != nil {
		return nil, err
	}
	m.Opens.Add(1)
	m.Handles.Add(1)
	return &memoryReader{store: m, file: file, next: -1}, nil
}

type memoryReader struct {
	store *Memory
	file  *source.File
	next  int64
}

func (r *memoryReader) Lanes() source.Lanes {
	lanes := r.store.Lanes
	if lanes.Stripe == 0 {
		lanes.Stripe = source.FileStripe
	}
	return lanes
}

func (r *memoryReader) Finish() error {
	r.store.Handles.Add(-1)
	return nil
}

func (r *memoryReader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	if r.store.Requests.Add(1); r.next >= 0 && r.next != offset {
		r.store.Seeks.Add(1)
	}
	o, err := r.store.get(r.file.Path)
	if err != nil {
		return nil, err
	}
	if o.file.ObjectVersion != r.file.ObjectVersion {
		return nil, source.ErrChanging
	}
	r.next = offset
	return io.NopCloser(&memoryRange{r, ctx, bytes.NewReader(o.data[offset : offset+length])}), nil
}

func (r *memoryReader) Piece(ctx context.Context, into []byte, offset int64) error {
	stream, err := r.Range(ctx, offset, int64(len(into)))
	if err == nil {
		_, err = io.ReadFull(stream, into)
	}
	return err
}

type memoryRange struct {
	*memoryReader
	ctx  context.Context
	rest *bytes.Reader
}

func (r *memoryRange) Read(data []byte) (int, error) {
	if err := cmp.Or(r.ctx.Err(), r.store.begin(r.ctx, "read")); err != nil {
		return 0, err
	}
	n, err := r.rest.Read(data)
	r.next += int64(n)
	r.store.Bytes.Add(int64(n))
	return n, err
}
