package idtrace

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math/big"
)

// key is an id as the input gave it: a row of a table, or a negative number's magnitude.
type key struct {
	value uint64
	space uint32
}

// negative is the space of ids below zero, which signed hashes give. Tables have no such rows.
const negative = MaxTables

// chunked is a list that grows without being copied, so that reading never needs twice the memory.
type chunked[T any] struct {
	chunks [][]T
	len    int
}

const chunkLen = 1 << 14

func (c *chunked[T]) at(i uint32) T { return c.chunks[i/chunkLen][i%chunkLen] }

func (c *chunked[T]) add(value T) {
	if c.len%chunkLen == 0 {
		c.chunks = append(c.chunks, make([]T, chunkLen))
	}
	c.chunks[c.len/chunkLen][c.len%chunkLen] = value
	c.len++
}

// keys holds the key of each dense id. Trailing zeros of spaces are not stored.
type keys struct {
	values chunked[uint64]
	spaces chunked[uint32]
}

func (k *keys) at(id uint32) key {
	if int(id) < k.spaces.len {
		return key{k.values.at(id), k.spaces.at(id)}
	}
	return key{value: k.values.at(id)}
}

func (k *keys) add(added key) {
	if added.space != 0 {
		for k.spaces.len < k.values.len {
			k.spaces.add(0)
		}
		k.spaces.add(added.space)
	}
	k.values.add(added.value)
}

// builder numbers ids as they arrive. Its hash table holds only dense ids, at a fifth of the size
// of a Go map, which would not fit 100 million different ids in memory.
type builder struct {
	trace    Trace
	requests chunked[uint32]
	seed     maphash.Seed
	buckets  []uint32       // open addressing: 1 + a dense id, or 0
	lastRows map[int]uint64 // by table
}

func newBuilder() *builder {
	return &builder{seed: maphash.MakeSeed(), buckets: make([]uint32, 1024), lastRows: map[int]uint64{}}
}

func (b *builder) note(format string, args ...any) {
	b.trace.Notes = append(b.trace.Notes, fmt.Sprintf(format, args...))
}

// add records a request in a trace without tables.
func (b *builder) add(id number) error {
	if id.negative {
		return b.request(key{id.magnitude, negative})
	}
	return b.request(key{value: id.magnitude})
}

// addRow records a request for a row of a table.
func (b *builder) addRow(table, row number) error {
	if table.negative || table.magnitude >= MaxTables {
		return fmt.Errorf("table %v is out of range (0 to %d); if that column is not a table, choose the ids with --column",
			table, MaxTables-1)
	}
	if row.negative {
		return fmt.Errorf("index %v is out of range: a table has no negative rows", row)
	}
	known := b.trace.Distinct()
	err := b.request(key{row.magnitude, uint32(table.magnitude)})
	if b.trace.Distinct() > known {
		b.lastRows[int(table.magnitude)] = max(b.lastRows[int(table.magnitude)], row.magnitude)
	}
	return err
}

func (b *builder) request(k key) error {
	if b.requests.len == MaxRequests {
		return fmt.Errorf("the trace has more than %d requests", MaxRequests)
	}
	at := b.home(k)
	for b.buckets[at] != 0 && b.trace.keys.at(b.buckets[at]-1) != k {
		at = (at + 1) & (len(b.buckets) - 1)
	}
	if b.buckets[at] == 0 {
		b.trace.keys.add(k)
		b.buckets[at] = uint32(b.trace.Distinct())
	}
	b.requests.add(b.buckets[at] - 1)
	if b.trace.Distinct() > len(b.buckets)/4*3 {
		b.grow()
	}
	return nil
}

func (b *builder) home(k key) int {
	const spread = 0x9e3779b97f4a7c15
	return int((maphash.Comparable(b.seed, k.value) + uint64(k.space)*spread) & uint64(len(b.buckets)-1))
}

func (b *builder) grow() {
	b.buckets = make([]uint32, 2*len(b.buckets))
	for id := range uint32(b.trace.Distinct()) {
		at := b.home(b.trace.keys.at(id))
		for b.buckets[at] != 0 {
			at = (at + 1) & (len(b.buckets) - 1)
		}
		b.buckets[at] = id + 1
	}
}

func (b *builder) finish() (*Trace, error) {
	if b.requests.len == 0 {
		return nil, errors.New("the trace is empty: it has no requests")
	}
	trace := b.trace
	b.buckets = nil
	trace.Requests = make([]uint32, b.requests.len)
	for i, chunk := range b.requests.chunks {
		copy(trace.Requests[i*chunkLen:], chunk)
	}
	tables := 0
	for table := range b.lastRows {
		tables = max(tables, table+1)
	}
	if tables > 1 {
		next := new(big.Int)
		for table := range tables {
			trace.firstRows = append(trace.firstRows, new(big.Int).Set(next))
			if last, used := b.lastRows[table]; used {
				next.Add(next, new(big.Int).SetUint64(last)).Add(next, big.NewInt(1))
			}
		}
	}
	return &trace, nil
}

// checkGuessedTables refuses two unnamed columns whose first looks like a position or a time.
func (b *builder) checkGuessedTables() error {
	const tooFewToTell = 16
	if b.requests.len > tooFewToTell && len(b.lastRows) == b.requests.len {
		return errors.New("the first of its two columns never repeats, so it is hardly a table; " +
			"choose the ids with --column 2, and add --table-column 1 if it is one")
	}
	b.note("its two columns have no names, so they were read as `table id` pairs; " +
		"if the ids are one column alone, choose it with --column 1 or --column 2")
	return nil
}
