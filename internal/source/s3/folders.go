package s3

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/source"
)

// restTime is how long a store that has failed is left alone.
const restTime = 30 * time.Second

var errResting = errors.New("the store has only just failed")

// Folders fetches the files of mounted buckets straight from their store, and through the mount
// whenever that fails or the two disagree. It is safe for concurrent use.
type Folders struct {
	mounts    func() config.S3Mounts
	client    func() (*Client, error)
	limits    *source.Limits
	note      func(string)
	noted     sync.Once
	restUntil atomic.Pointer[time.Time]
}

// NewFolders touches neither the mounts nor the store until a file is asked for. It notes the first fallback.
func NewFolders(settings config.Settings, limits *source.Limits, note func(string)) *Folders {
	return &Folders{
		limits: limits, note: note,
		mounts: sync.OnceValue(func() (mounts config.S3Mounts) {
			for _, m := range settings.S3Mounts {
				if resolved, err := filepath.EvalSymlinks(m.Folder); err == nil {
					m.Folder = resolved
				} else {
					note(fmt.Sprintf("a folder that --s3-mount names cannot be found: %v", err))
				}
				mounts = append(mounts, m)
			}
			return mounts
		}),
		// A job may be waiting and the mount is at hand, so the store gets little time.
		client: sync.OnceValues(func() (*Client, error) { return New(settings, Patience{Attempts: 3, Silence: 2500 * time.Millisecond}) }),
	}
}

// URL returns where the store keeps a path that has no links in it. The deepest folder counts.
func (f *Folders) URL(path string) (u config.S3URL, mapped bool) {
	deepest := -1
	for _, m := range f.mounts() {
		if len(m.Folder) > deepest && host.Within(path, m.Folder) {
			deepest, u = len(m.Folder), m.URL.Join(strings.TrimPrefix(path[len(m.Folder):], "/"))
		}
	}
	return u, deepest >= 0
}

// Object returns the best way to read a file. It remembers the store's answer in the File.
func (f *Folders) Object(ctx context.Context, file *source.File) (source.Object, error) {
	if file.Direct != nil {
		return *file.Direct, nil
	}
	mounted := file.Object()
	u, mapped := f.URL(file.Real)
	if !mapped || f.resting() {
		return mounted, nil
	}
	// The store's credentials may allow more than the mount does. Only an open tells what the job's would meet.
	err := f.limits.Request(ctx, func() error {
		fd, err := source.Open(file.Path)
		if err == nil {
			_ = unix.Close(fd)
		}
		return err
	})
	if err != nil {
		return source.Object{}, err
	}
	direct, err := f.direct(ctx, u, file)
	if err != nil {
		if ctx.Err() == nil {
			f.failed(err)
		}
		return mounted, ctx.Err()
	}
	open := direct.Open
	direct.Open = func(ctx context.Context) (source.Reader, error) {
		if f.resting() {
			return nil, errResting
		}
		return open(ctx)
	}
	direct.Fallback = func(cause error) source.Object {
		f.failed(cause)
		return mounted
	}
	file.Direct = &direct
	return direct, nil
}

func (f *Folders) direct(ctx context.Context, u config.S3URL, file *source.File) (source.Object, error) {
	client, err := f.client()
	if err != nil {
		return source.Object{}, &failure{err.Error(), ErrUnavailable}
	}
	var info Info
	err = f.limits.Request(ctx, func() (err error) {
		info, err = client.Stat(ctx, u)
		return err
	})
	switch {
	case err != nil:
		return source.Object{}, err
	case info.Size != file.Stat.Size:
		return source.Object{}, fmt.Errorf("%s has %d bytes, but %s has %d", u, info.Size, file.Real, file.Stat.Size)
	case time.Unix(0, file.Stat.Modified).Sub(info.Modified) > source.SettleTime:
		// A mount that writes back late shows a file that the store does not have yet.
		return source.Object{}, fmt.Errorf("%s is older than %s", u, file.Real)
	}
	return client.Object(info), nil
}

func (f *Folders) resting() bool {
	until := f.restUntil.Load()
	return until != nil && time.Now().Before(*until)
}

func (f *Folders) failed(cause error) {
	if errors.Is(cause, ErrUnavailable) {
		f.restUntil.Store(new(time.Now().Add(restTime)))
	}
	f.noted.Do(func() {
		f.note(fmt.Sprintf("some files were fetched through their mount and not from the object store: %v", cause))
	})
}
