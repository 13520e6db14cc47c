package fetch

import (
	"cmp"
	"context"
	"errors"

	"gofetch/internal/cache/disk"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// fetchRange copies the request's range of a remote file, and tells the job of it.
func (t *task) fetchRange(ctx context.Context, file *source.File) Outcome {
	x := protocol.Extent{Offset: t.Offset, Length: min(t.Length, file.Stat.Size-t.Offset)}
	if t.store == nil || t.extents == nil || x.Offset < 0 || x.Length <= 0 || x.Length > protocol.LongestRange {
		return Uncacheable
	}
	if version := t.board.VersionOf(&file.Stat); t.extents.HasChunk(version, x.Offset) && t.extents.HasChunk(version, x.Offset+x.Length-1) {
		return Chunked
	}
	outcome, err := t.copyRange(ctx, file, x)
	switch {
	case err == nil:
	case errors.Is(err, disk.ErrBusy):
		return Checked
	case errors.Is(err, disk.ErrFull):
		return NoRoom
	case ofSource(err):
		return t.fail(err)
	case errors.As(err, &diskError{}):
		t.cache.failed(t.store, err)
		return Uncacheable
	default:
		return Uncacheable
	}
	if x.Serial = t.result.Lease.Serial; file.Mount.IsFUSE() {
		t.KeepsPages(ctx, file) // the answer decides whether each of the job's opens must ask the server
	}
	t.list(file, x)
	return outcome
}

func (t *task) copyRange(ctx context.Context, file *source.File, x protocol.Extent) (Outcome, error) {
	ctx = context.WithValue(ctx, jobsFile{}, file)
	from, err := t.route(ctx, file)
	if err != nil {
		return Failed, err
	}
	lease, writer, err := t.store.Acquire(t.extentRequest(from.file, x.Offset, x.Length))
	if err != nil {
		return Failed, onDisk(err)
	} else if writer == nil {
		return t.reused(ctx, lease, x.Length), nil
	}
	data := make([]byte, x.Length)
	reader, err := from.backend.Open(ctx, from.file)
	if err == nil {
		err = cmp.Or(reader.Piece(ctx, data, x.Offset), reader.Finish())
	}
	if err == nil {
		t.result.SourceBytes = x.Length
		t.counters.FetchedBytes.Add(x.Length)
		err = onDisk(writer.WriteAt(data, 0))
	}
	if err != nil {
		writer.Abandon()
		return Failed, err
	}
	if err := writer.Commit(); err != nil {
		return Failed, onDisk(err)
	}
	t.result.Lease = Lease{lease, t.ID, t.store}
	t.cache.worked()
	t.admit(t.store.Path(lease.Serial), x.Length)
	return Copied, nil
}

// HasCopy reports whether the cache has some version of a whole file, with no request for the file itself.
func (f *Fetcher) HasCopy(name string) bool {
	place, err := f.posix.Locate(name)
	return err == nil && f.hasCopy(place)
}
