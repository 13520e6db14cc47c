package folders

import (
	"context"
	"strings"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// Names is source.Names for those who only guess from a folder's order. They share one listing with the job, which may be a minute old.
// Of a folder that cannot be read it returns what it got. It fails only if ctx ends.
func (l *Lister) Names(ctx context.Context, name string) ([]string, error) {
	if all := l.recent(ctx, name); all != nil {
		if names, typed := namesOf(all); typed {
			return names, nil
		}
	}
	names, _ := source.Names(ctx, l.options.Source.Backend(name), name)
	return names, ctx.Err()
}

func (l *Lister) recent(ctx context.Context, name string) entries {
	if name = strings.TrimSuffix(name, "/"); !protocol.ValidPath(name) || !l.remote(name) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.folder(name)
	// A listing that is under way may be one that is given up for a folder that is not still.
	for range 2 {
		if f.listedAt == 0 || protocol.Now()-f.listedAt > int64(relistAfter) {
			l.start(f, forNames)
		}
		if done := f.listing; done != nil {
			l.mu.Unlock()
			select {
			case <-done:
			case <-ctx.Done():
			}
			l.mu.Lock()
		}
	}
	return f.entries
}

// namesOf also reports whether the mount has said which entries are folders.
func namesOf(all entries) (names []string, typed bool) {
	names = make([]string, 0, min(all.count(), source.ListingLimit))
	for name, kind := range all.all() {
		switch {
		case kind == unix.DT_UNKNOWN:
			return nil, false
		case len(names) == cap(names):
			return names, true
		case kind == unix.DT_DIR:
			names = append(names, string(name)+"/")
		default:
			names = append(names, string(name))
		}
	}
	return names, true
}
