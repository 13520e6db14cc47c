package disk

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"gofetch/internal/host"
)

// Overflow is the root under which files are listed whose dataset found no free row.
const Overflow = "(further datasets)"

// Listing describes the copies of one dataset. Its bytes are as charged to the budget.
type Listing struct {
	Root     string    `json:"dataset"`
	Files    int64     `json:"files"`
	Bytes    int64     `json:"bytes"`
	Pinned   int64     `json:"pinned_bytes"`
	LastUsed time.Time `json:"last_used"`
	InUse    bool      `json:"in_use"`
	// Samples is "decoded" or "prepared" in a row that holds those rather than copies.
	Samples string `json:"samples,omitempty"`
}

func (d *dataset) name() string {
	root, _, _ := bytes.Cut(d.root[:], []byte{0})
	return cmp.Or(string(root), Overflow)
}

// List returns the datasets that have copies, by name. It reads only the index's header.
func (s *Store) List() ([]Listing, error) {
	list := []Listing{}
	err := s.update(func() error {
		for i := range s.index.datasets {
			if set := &s.index.datasets[i]; set.files > 0 {
				l := Listing{set.name(), set.files, set.bytes, set.pinned, time.Unix(set.used, 0), set.slots&^s.bit() != 0, set.holds().String()}
				if l.InUse {
					l.LastUsed = time.Now().Truncate(time.Second)
				}
				list = append(list, l)
			}
		}
		return nil
	})
	slices.SortFunc(list, func(a, b Listing) int {
		return cmp.Or(strings.Compare(a.Root, b.Root), strings.Compare(a.Samples, b.Samples))
	})
	return list, err
}

// Amount is a number of copies and what they are charged.
type Amount struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

func (a *Amount) add(e *entry) { a.Files, a.Bytes = a.Files+1, a.Bytes+Charge(e.size) }

// Selection is the datasets at or below any of some spellings of one root. With none it is all datasets.
type Selection []string

func (sel Selection) covers(set *dataset) bool {
	return len(sel) == 0 || slices.ContainsFunc(sel, func(root string) bool {
		return set.id == datasetID(root) || set.id == sampleRowID(set.holds(), root) || host.Within(set.name(), root)
	})
}

// snapshot returns the selected entries. It refuses a selection that matches no dataset.
func (s *Store) snapshot(sel Selection) (entries []entry, err error) {
	err = s.update(func() error {
		var rows [datasetCount]bool
		for i := range rows {
			rows[i] = sel.covers(&s.index.datasets[i])
		}
		for i := range s.index.table {
			if e := &s.index.table[i]; e.state != empty && rows[e.dataset] {
				entries = append(entries, *e)
			}
		}
		if len(entries) > 0 || len(sel) == 0 {
			return nil
		}
		for i := range s.index.datasets {
			set := &s.index.datasets[i]
			if set.files > 0 && slices.ContainsFunc(sel, func(root string) bool { return host.Within(root, set.name()) }) {
				return fmt.Errorf("%s is only a part of the dataset %s, which the cache keeps as a whole; name that", sel[0], set.name())
			}
		}
		return fmt.Errorf("the cache has no dataset at or below %s; `gofetch cache ls` lists what it has", sel[0])
	})
	return entries, err
}

// each changes the selected entries a few at a time, so that running engines get the lock in between.
func (s *Store) each(ctx context.Context, sel Selection, change func(*entry)) error {
	entries, err := s.snapshot(sel)
	for batch := range slices.Chunk(entries, 512) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			break
		}
		err = s.update(func() error {
			for i := range batch {
				if e := s.index.find(batch[i].key); e != nil && e.serial == batch[i].serial {
					change(e)
				}
			}
			return nil
		})
		time.Sleep(longestPause)
	}
	return err
}

// Cleared is what Clear did.
type Cleared struct {
	Removed Amount `json:"removed"`
	// Spared were leased by running engines.
	Spared Amount `json:"spared"`
}

// Clear removes the selected copies, pinned or not, except those that are leased.
func (s *Store) Clear(ctx context.Context, sel Selection) (c Cleared, err error) {
	if err := s.repair(); err != nil {
		return c, err
	}
	err = s.each(ctx, sel, func(e *entry) {
		if e.leases != 0 {
			c.Spared.add(e)
			return
		}
		c.Removed.add(e)
		s.drop(e.key)
	})
	if err != nil {
		return c, err
	}
	// This also reports the copies that could not be unlinked.
	if _, err := s.removeOrphans(ctx); err != nil {
		return c, err
	}
	return c, s.update(func() error {
		capacity := len(s.index.table)
		for capacity > smallestTable && int64(capacity) > 8*s.index.entries {
			capacity /= 2
		}
		if capacity < len(s.index.table) {
			_ = s.rebuild(capacity) // a large index does as well
		}
		return nil
	})
}

// repair rebuilds the index if any entry is damaged or out of place, or a total is wrong.
// A sound index is left alone, so that a full disk can still be cleared.
func (s *Store) repair() error {
	return s.update(func() error {
		if s.index.consistent() {
			return nil
		}
		s.repaired = true
		return s.rebuild(len(s.index.table))
	})
}

func (x *index) consistent() bool {
	if !slices.ContainsFunc(x.table, func(e entry) bool { return e.state == empty }) {
		return false
	}
	sums, slots := index{header: &header{}}, x.occupied()
	for i := range x.table {
		if e := &x.table[i]; e.state != empty {
			if !e.intact() || x.probe(e.key) != i || e.leases&^slots != 0 || e.state == claimed && slots>>e.owner&1 == 0 {
				return false
			}
			sums.count(e, 1)
		}
	}
	for i := range x.datasets {
		if a, b := &x.datasets[i], &sums.datasets[i]; a.bytes != b.bytes || a.files != b.files || a.pinned != b.pinned {
			return false
		}
	}
	return x.bytes == sums.bytes && x.entries == sums.entries
}

// Unpin lets the selected copies be evicted again, and returns those that were pinned.
func (s *Store) Unpin(ctx context.Context, sel Selection) (unpinned Amount, err error) {
	err = s.each(ctx, sel, func(e *entry) {
		if e.pinned != 0 {
			unpinned.add(e)
			s.index.count(e, -1)
			e.pinned = 0
			s.index.count(e, 1)
		}
	})
	return unpinned, err
}

// Verified is what Verify found.
type Verified struct {
	Checked Amount `json:"checked"`
	// Damaged copies were missing, or had another size or checksum. They have been removed.
	Damaged Amount `json:"damaged"`
	// Orphans are copies that no entry named, as a crash can leave. They have been removed.
	Orphans       int64 `json:"orphans"`
	IndexRepaired bool  `json:"index_repaired"`
}

// Verify reads every copy, and removes those that are damaged or orphaned.
func (s *Store) Verify(ctx context.Context) (v Verified, err error) {
	const readers = 16
	if err := s.repair(); err != nil {
		return v, err
	}
	entries, err := s.snapshot(nil)
	if err != nil {
		return v, err
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.state == claimed })
	// Serials follow the order of writing, which is the nearest thing to the order on the disk.
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.serial, b.serial) })
	var next atomic.Int64
	group, running := errgroup.WithContext(ctx)
	for range readers {
		group.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(entries)); i = next.Add(1) - 1 {
				if err := cmp.Or(running.Err(), s.check(&entries[i], &v)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return v, err
	}
	v.Orphans, err = s.removeOrphans(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	v.IndexRepaired = s.repaired
	return v, err
}

// check does not count a copy that was evicted meanwhile.
func (s *Store) check(checked *entry, v *Verified) error {
	sound := s.matches(*checked)
	return s.update(func() error {
		e := s.index.find(checked.key)
		if e == nil || e.serial != checked.serial {
			return nil
		}
		if v.Checked.add(e); sound {
			e.state = ready
		} else {
			v.Damaged.add(e)
			s.drop(e.key)
		}
		return nil
	})
}
