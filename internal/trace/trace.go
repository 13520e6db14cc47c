// Package trace keeps what jobs have read in a SQLite database. docs/formats.md gives the format.
package trace

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

// Magic is how every SQLite database begins.
const Magic = "SQLite format 3\x00"

const (
	applicationID = 0x47665472 // "GfTr"
	formatVersion = 1
)

var schema = fmt.Sprintf(`
CREATE TABLE runs (
	id INTEGER PRIMARY KEY AUTOINCREMENT,
	started INTEGER NOT NULL,
	host TEXT NOT NULL,
	command TEXT NOT NULL
);
CREATE TABLE accesses (
	id INTEGER PRIMARY KEY,
	run INTEGER NOT NULL,
	time INTEGER NOT NULL,
	pid INTEGER NOT NULL,
	thread INTEGER NOT NULL,
	rank INTEGER,
	worker INTEGER,
	epoch INTEGER,
	kind TEXT NOT NULL,
	path TEXT NOT NULL,
	"offset" INTEGER,
	length INTEGER
);
PRAGMA application_id = %d;
PRAGMA user_version = %d;`, applicationID, formatVersion)

// The kinds of access.
const (
	Open = "open"
	Read = "read"
)

// None stands for a number that is not known.
const None = -1

// Access is one open of a file, or reads of it that followed on from each other.
type Access struct {
	Run                 int64
	Time                int64 // nanoseconds since 1970
	PID, Thread         int32
	Rank, Worker, Epoch int32
	Kind, Path          string
	Offset, Length      int64
}

// farOffset is where a read stops being taken for part of the open before it, such as a look at a header.
const farOffset = 1 << 20

// Jump reports whether the access is a step in a job's order: an open, or a read far into a large file.
func (a *Access) Jump() bool { return a.Kind == Open || a.Offset >= farOffset }

// DB is an open trace database.
type DB struct {
	path string
	sql  *sql.DB
}

// connect leaves the file as it is, and creates none.
func connect(path string, patience time.Duration) (*DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := checkStart(path); err != nil {
		return nil, err
	}
	// A reader also asks to write, as it may have to roll back a killed writer's last batch.
	address := url.URL{Scheme: "file", Path: path, RawQuery: fmt.Sprintf(
		"mode=rw&_txlock=immediate&_pragma=busy_timeout(%d)&_pragma=trusted_schema(0)", patience.Milliseconds())}
	pool, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(1)
	return &DB{path, pool}, nil
}

// checkStart refuses what is no database. SQLite itself would take a file of one byte for an empty one.
func checkStart(path string) error {
	facts, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !facts.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case facts.Size() > 0 && facts.Size() < 512:
		return fmt.Errorf("%s %w", path, ErrDamaged)
	}
	return nil
}

// ErrDamaged follows the name of a file that cannot be read as a database.
var ErrDamaged = errors.New("is damaged, or is not a trace database")

// OpenDB opens a database for reading.
func OpenDB(ctx context.Context, path string) (*DB, error) {
	db, err := connect(path, 10*time.Second)
	if err != nil {
		return nil, err
	}
	empty, err := identify(ctx, db.sql)
	if err == nil && empty {
		err = ErrEmpty
	}
	if err != nil {
		return nil, errors.Join(db.explain(err), db.Close())
	}
	return db, nil
}

// ErrEmpty says that nothing has been recorded in a database.
var ErrEmpty = errors.New("it holds no traces")

// Close closes the database.
func (db *DB) Close() error { return db.sql.Close() }

type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// identify succeeds for a trace database of this version, and for an empty one.
func identify(ctx context.Context, q querier) (empty bool, err error) {
	var application, version, objects, tables int64
	err = q.QueryRowContext(ctx, `SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema),
		(SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name IN ('runs', 'accesses'))
		FROM pragma_application_id, pragma_user_version`).Scan(&application, &version, &objects, &tables)
	switch {
	case err != nil:
		return false, err
	case application == 0 && version == 0 && objects == 0:
		return true, nil
	case application == applicationID && version != formatVersion:
		return false, fmt.Errorf("its format is version %d, and this GoFetch reads version %d", version, formatVersion)
	case application != applicationID || tables != 2:
		return false, errors.New("it is a SQLite database, but not one of GoFetch's traces")
	}
	return false, nil
}

func codeOf(err error) int {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code() & 0xff
	}
	return codes.SQLITE_OK
}

func busy(err error) bool {
	return codeOf(err) == codes.SQLITE_BUSY || codeOf(err) == codes.SQLITE_LOCKED
}

// explain names the database, and puts SQLite's commonest failures in a user's words.
func (db *DB) explain(err error) error {
	switch code := codeOf(err); {
	case err == nil:
		return nil
	case code == codes.SQLITE_CORRUPT || code == codes.SQLITE_NOTADB || errors.Is(err, ErrDamaged):
		return fmt.Errorf("%s %w", db.path, ErrDamaged)
	case busy(err):
		return fmt.Errorf("%s is locked by another program", db.path)
	case code == codes.SQLITE_FULL:
		return fmt.Errorf("the disk of %s is full", db.path)
	}
	return fmt.Errorf("%s: %w", db.path, err)
}
