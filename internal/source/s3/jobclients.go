package s3

import (
	"context"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// A scout can plan an object before any of the job's processes has signed a request, so its fetch waits for the keys.
	keysWait = 30 * time.Second
	// rootLimit bounds a daemon's memory. No root is ever forgotten, since its owner would go on using the name.
	rootLimit = 4096
)

var errNoClient = fmt.Errorf("the job has not lent its client for this object: %w", fs.ErrPermission)

// JobClients is the source.Backend for the objects that the job reads with clients of its own, under their names on
// the board. Each request is made with the endpoint and keys of the client that owns the name, and never with the engine's.
type JobClients struct {
	retries     Retries
	connections int

	mu    sync.Mutex
	roots map[string]*root
}

type root struct {
	owner string
	// settled is closed once the client has come, or is no longer waited for.
	settled chan struct{}
	settle  func()
	bucket  *jobBucket // nil until then
	backend source.Backend
	// missed says that a request has failed for want of the client.
	missed bool
}

// NewJobClients keeps so many connections to each bucket.
func NewJobClients(connections int, retries Retries) *JobClients {
	return &JobClients{retries: retries, connections: connections, roots: map[string]*root{}}
}

// root returns nil if there are too many. It needs the lock.
func (j *JobClients) root(name string) *root {
	if j.roots[name] == nil && len(j.roots) < rootLimit {
		r := &root{settled: make(chan struct{})}
		r.settle = sync.OnceFunc(func() { close(r.settled) })
		time.AfterFunc(keysWait, r.settle)
		j.roots[name] = r
	}
	return j.roots[name]
}

// Registration is what has come of a client's message.
type Registration struct {
	// Answer is for the job.
	Answer byte
	// First says that the root has only now got an owner.
	First bool
	// Stale says that what has been found out about the root's objects, readable or not, no longer holds.
	Stale bool
}

// Register takes a client, or newer keys for one.
func (j *JobClients) Register(c *protocol.Client) (Registration, error) {
	refused := Registration{Answer: protocol.ClientRefused}
	if o, ok := protocol.ParseObject(c.Root); !ok || o.Root != c.Root || c.Owner == "" && !c.Unusable {
		return refused, fmt.Errorf("%q is no root for objects", c.Root)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if c.URL == "" && !c.Unusable {
		if r := j.roots[c.Root]; r != nil && r.owner == c.Owner {
			return Registration{Answer: protocol.ClientTaken}, nil
		}
		return Registration{Answer: protocol.RootTaken}, nil
	}
	r := j.root(c.Root)
	switch {
	case r == nil:
		return refused, fmt.Errorf("there are more than %d clients and buckets", rootLimit)
	case c.Unusable:
		r.settle()
		return refused, nil
	case r.owner == c.Owner:
		return Registration{Answer: protocol.ClientTaken, Stale: r.bucket.update(c)}, nil
	case r.owner != "":
		return Registration{Answer: protocol.RootTaken}, nil
	}
	defer r.settle()
	bucket, err := newJobBucket(c, j.connections, j.retries.Silence)
	if err != nil {
		return refused, err
	}
	r.owner, r.bucket, r.backend = c.Owner, bucket, source.Retrying(bucket, j.retries.Attempts)
	return Registration{Answer: protocol.ClientTaken, First: true, Stale: r.missed}, nil
}

// Await returns once requests for a name can be made, or are sure to fail.
func (j *JobClients) Await(ctx context.Context, name string) {
	o, _ := protocol.ParseObject(name)
	j.mu.Lock()
	r := j.root(o.Root)
	j.mu.Unlock()
	if r != nil {
		select {
		case <-r.settled:
		case <-ctx.Done():
		}
	}
}

func (j *JobClients) backend(name string) (source.Backend, error) {
	o, _ := protocol.ParseObject(name)
	j.mu.Lock()
	defer j.mu.Unlock()
	r := j.roots[o.Root]
	if r == nil {
		return nil, errNoClient
	} else if r.backend == nil {
		r.missed = true
		return nil, errNoClient
	}
	return r.backend, nil
}

// Stat implements source.Backend. It succeeds only if the client may read the object.
func (j *JobClients) Stat(ctx context.Context, name string, fresh func(source.Place) bool) (source.File, error) {
	b, err := j.backend(name)
	if err != nil {
		return source.File{}, err
	}
	return b.Stat(ctx, name, fresh)
}

// Open implements source.Backend.
func (j *JobClients) Open(ctx context.Context, file *source.File) (source.Reader, error) {
	b, err := j.backend(file.Path)
	if err != nil {
		return nil, err
	}
	return b.Open(ctx, file)
}

// List implements source.Backend. Slashes in keys make folders.
func (j *JobClients) List(ctx context.Context, folder, after string, visit func(source.Entry) bool) error {
	b, err := j.backend(folder)
	if err != nil {
		return err
	}
	return b.List(ctx, folder, after, visit)
}
