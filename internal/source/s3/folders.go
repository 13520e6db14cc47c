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

	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/source"
)

// restTime is how long a store that has failed is left alone.
const restTime = 30 * time.Second

// Folders finds the objects that the files of mounted buckets show, so that they can be fetched
// straight from their store. It is safe for concurrent use.
type Folders struct {
	mounts    func() config.S3Mounts
	note      func(string)
	noted     sync.Once
	restUntil atomic.Pointer[time.Time]
}

// NewFolders does not touch the mounts until a file is asked for. It notes the first fallback.
func NewFolders(settings config.Settings, note func(string)) *Folders {
	return &Folders{
		note: note,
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

// Direct returns the object that a file shows, and remembers it in the File. It returns nil if the
// file is to be read through its mount: it is in no mapped folder, the store fails, or the two disagree.
func (f *Folders) Direct(ctx context.Context, file *source.File, mounts, store source.Backend) (*source.File, error) {
	if file.Direct != nil {
		return file.Direct, nil
	}
	u, mapped := f.URL(file.Real)
	if !mapped || f.Resting() {
		return nil, nil
	}
	// The store's credentials may allow more than the mount does. Only an open tells what the job's would meet.
	reader, err := mounts.Open(ctx, file)
	if err != nil {
		return nil, err
	}
	_ = reader.Finish() // nothing was read
	object, err := store.Stat(ctx, u.String(), nil)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		f.Failed(err)
	case object.Stat.Size != file.Stat.Size:
		f.Failed(fmt.Errorf("%s has %d bytes, but %s has %d", u, object.Stat.Size, file.Real, file.Stat.Size))
	case time.Duration(file.Stat.Modified-object.Stat.Modified) > source.StableAfter:
		// A mount that writes back late shows a file that the store does not have yet.
		f.Failed(fmt.Errorf("%s is older than %s", u, file.Real))
	default:
		file.Direct = &object
	}
	return file.Direct, nil
}

// Resting reports whether the store has failed so lately that it is to be left alone.
func (f *Folders) Resting() bool {
	until := f.restUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// Failed records why a file has to come through its mount.
func (f *Folders) Failed(cause error) {
	if errors.Is(cause, source.ErrUnavailable) {
		f.restUntil.Store(new(time.Now().Add(restTime)))
	}
	f.noted.Do(func() {
		f.note(fmt.Sprintf("some files were fetched through their mount and not from the object store: %v", cause))
	})
}
