package trace

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	writeEvery   = 500 * time.Millisecond
	lockPatience = 200 * time.Millisecond
	pendingLimit = 1 << 18 // accesses that may wait for a locked database
	rowsAtOnce   = 32
	// A database up to checkedSize is searched for damage before it is written to.
	checkedSize = 64 << 20
	// LeastSize is the smallest limit on a database's size.
	LeastSize = 64 << 10
)

// Options describe a run to record.
type Options struct {
	Path    string
	Command string
	// Size is the most bytes of the database, and Keep the age at which accesses go. Below 1, they set no limit.
	Size int64
	Keep time.Duration
	// Done is told how many accesses have been written or given up.
	Done func(written, discarded int)
}

// Writer records one run. Add never waits for the database.
type Writer struct {
	options Options
	started time.Time
	db      *DB
	run     int64

	mu              sync.Mutex
	pending         []Access
	failed, damaged bool
}

// NewWriter returns a writer that has yet to touch its file.
func NewWriter(options Options) *Writer { return &Writer{options: options, started: time.Now()} }

// Add queues an access.
func (w *Writer) Add(a Access) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed || len(w.pending) >= pendingLimit {
		w.options.Done(0, 1)
	} else {
		w.pending = append(w.pending, a)
	}
}

// Damaged ends the writing, because a reader has found damage.
func (w *Writer) Damaged() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.damaged = true
}

// Run writes batches until stop is closed, and then the rest. It outwaits a lock while the run
// lasts, and gives up at any other failure, so that a damaged file stays as it was found.
func (w *Writer) Run(stop <-chan struct{}) error {
	ctx, ticks := context.Background(), time.Tick(writeEvery)
	for last := false; ; {
		err := w.flush(ctx)
		for tries := 0; last && busy(err) && tries < 4; tries++ {
			err = w.flush(ctx)
		}
		if last || err != nil && !busy(err) {
			return w.end(err)
		}
		select {
		case <-stop:
			last = true
		case <-ticks:
		}
	}
}

func (w *Writer) end(err error) error {
	w.mu.Lock()
	w.options.Done(0, len(w.pending))
	w.failed, w.pending = true, nil
	w.mu.Unlock()
	if w.db == nil {
		return err
	}
	return errors.Join(w.db.explain(err), w.db.Close())
}

func (w *Writer) flush(ctx context.Context) error {
	if w.run == 0 {
		if err := w.begin(ctx); err != nil {
			return err
		}
	}
	w.mu.Lock()
	batch, damaged := w.pending, w.damaged // Add only appends, so this part stays as it is
	w.mu.Unlock()
	if damaged {
		return ErrDamaged
	}
	for len(batch) > 0 {
		part := batch[:w.fitting(batch)]
		if err := w.transact(ctx, func(tx *sql.Tx) error { return w.insert(ctx, tx, part) }); err != nil {
			return err
		}
		batch = batch[len(part):]
		w.mu.Lock()
		w.pending = w.pending[len(part):]
		w.options.Done(len(part), 0)
		w.mu.Unlock()
	}
	return nil
}

func (w *Writer) limit() int64 {
	if w.options.Size < 1 {
		return 1 << 62
	}
	return max(w.options.Size, LeastSize)
}

// fitting is how many accesses take an eighth of the limit.
func (w *Writer) fitting(batch []Access) int {
	room := w.limit() / 8
	for i := range batch {
		if room -= int64(len(batch[i].Path)) + 64; room < 0 {
			return max(i, 1)
		}
	}
	return len(batch)
}

func (w *Writer) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := w.db.sql.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err = work(tx); err == nil {
		return tx.Commit()
	}
	_ = tx.Rollback() // SQLite may have done so already
	return err
}

func (w *Writer) begin(ctx context.Context) (err error) {
	if w.db == nil {
		if err := create(w.options.Path); err != nil {
			return err
		}
		if w.db, err = connect(w.options.Path, lockPatience); err != nil {
			return err
		}
	}
	var run int64
	err = w.transact(ctx, func(tx *sql.Tx) error {
		if err := w.prepare(ctx, tx); err != nil {
			return err
		}
		host, _ := os.Hostname() // it is only a label
		return tx.QueryRowContext(ctx, "INSERT INTO runs (started, host, command) VALUES (?, ?, ?) RETURNING id",
			w.started.UnixNano(), host, textOrBytes(w.options.Command)).Scan(&run)
	})
	if err == nil {
		w.run = run
	}
	return err
}

// create makes a file that only its owner can read, since paths can be confidential.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

// prepare makes a new database's tables, or checks an old one and applies the retention.
func (w *Writer) prepare(ctx context.Context, tx *sql.Tx) error {
	empty, err := identify(ctx, tx)
	if err != nil {
		return err
	}
	if empty {
		_, err := tx.ExecContext(ctx, schema)
		return err
	}
	if facts, err := os.Stat(w.db.path); err == nil && facts.Size() <= checkedSize {
		var answer string
		if err := tx.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&answer); err != nil {
			return err
		} else if answer != "ok" {
			return ErrDamaged
		}
	}
	if w.options.Keep < 1 {
		return nil
	}
	oldest := w.started.Add(-w.options.Keep).UnixNano()
	if _, err := tx.ExecContext(ctx, `DELETE FROM accesses WHERE id < coalesce(
		(SELECT id FROM accesses WHERE time >= ? ORDER BY id LIMIT 1), 1 << 62)`, oldest); err != nil {
		return err
	}
	return dropRuns(ctx, tx, oldest)
}

// dropRuns deletes the runs from before a time, as far as they are older than every run among the oldest
// page of accesses. Jobs that overlap take turns in that page, and a search of all would hold the lock for seconds.
func dropRuns(ctx context.Context, tx *sql.Tx, before int64) error {
	_, err := tx.ExecContext(ctx, `DELETE FROM runs WHERE started < ? AND
		id < coalesce((SELECT min(run) FROM (SELECT run FROM accesses ORDER BY id LIMIT ?)), 1 << 62)`, before, pageRows)
	return err
}

// makeRoom deletes the oldest accesses. SQLite uses their pages again, so the file stops growing.
func (w *Writer) makeRoom(ctx context.Context, tx *sql.Tx) error {
	for deleted := int64(1); deleted > 0; {
		var used int64
		if err := tx.QueryRowContext(ctx, `SELECT (page_count - freelist_count) * page_size
			FROM pragma_page_count, pragma_freelist_count, pragma_page_size`).Scan(&used); err != nil || used <= w.limit()/4*3 {
			return err
		}
		result, err := tx.ExecContext(ctx, `DELETE FROM accesses WHERE id <= (SELECT min(id) FROM accesses) +
			((SELECT max(id) FROM accesses) - (SELECT min(id) FROM accesses)) / 64`)
		if err == nil {
			deleted, err = result.RowsAffected()
		}
		if err = errors.Join(err, dropRuns(ctx, tx, w.started.UnixNano())); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) insert(ctx context.Context, tx *sql.Tx, batch []Access) error {
	if err := w.makeRoom(ctx, tx); err != nil {
		return err
	}
	for _, rows := range []int{rowsAtOnce, 1} {
		statement, err := tx.PrepareContext(ctx, `INSERT INTO accesses
			(run, time, pid, thread, rank, worker, epoch, kind, path, "offset", length) VALUES `+
			strings.Repeat(",(?,?,?,?,?,?,?,?,?,?,?)", rows)[1:])
		if err != nil {
			return err
		}
		var values []any
		for ; len(batch) >= rows && err == nil; batch = batch[rows:] {
			values = values[:0]
			for _, a := range batch[:rows] {
				values = append(values, w.run, a.Time, int64(a.PID), int64(a.Thread), known(a.Rank), known(a.Worker), known(a.Epoch),
					a.Kind, textOrBytes(a.Path), known(a.Offset), known(a.Length))
			}
			_, err = statement.ExecContext(ctx, values...)
		}
		if err = errors.Join(err, statement.Close()); err != nil {
			return err
		}
	}
	return nil
}

func known[N int32 | int64](n N) any {
	if n < 0 {
		return nil
	}
	return int64(n)
}

// textOrBytes keeps a name that is not UTF-8 from breaking other programs' queries.
func textOrBytes(text string) any {
	if utf8.ValidString(text) {
		return text
	}
	return []byte(text)
}
