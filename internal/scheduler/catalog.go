package scheduler

import (
	"path"

	"gofetch/internal/protocol"
)

// leastRecords is how many files and families are remembered before any is forgotten.
const leastRecords = 1 << 17

// group names the files under a folder that have one suffix.
type group struct{ folder, suffix string }

// dataset is the files that the job reads alike: those of one suffix under a plan's root,
// or where there is no plan, in sibling folders.
type dataset struct {
	group
	planned bool
	// files is the most records of its files that there have been at once.
	files, records, families int
	size                     mean
	// local says that the last file checked was on local storage.
	local bool

	usage      Usage
	ends       ends
	trialFiles int
	trialBytes int64
	slowSize   int64
	accounts   [tactics]account
	// asking counts the files that the job is waiting for, while their first look is in flight.
	asking int
	// spoiledAt is when a large file last changed while it was being copied, or 0.
	spoiledAt int64
	// unnamed holds the first different files that were opened without anything naming them as data.
	unnamed []string
	// unguessed counts the reads for which a job with no loader waited, and that no predictor had named.
	unguessed int
	// plannedRun counts the planned reads since the last unplanned one for which the job waited.
	plannedRun int
	noted      uint8
}

func (d *dataset) count(records int) {
	d.records += records
	d.files = max(d.files, d.records)
}

// family is the files of one folder that have one suffix.
type family struct {
	group
	key     protocol.Key
	dataset *dataset
	files   int
	// source is nil until it is needed, and located says that a check has confirmed it.
	source  *source
	located bool
	// state was published for it at publishedAt.
	state       protocol.State
	publishedAt int64
	// changedAt is when one of its files was last seen to change, and trustedUntil when the last slot of a copy runs out.
	changedAt, trustedUntil int64
	// unnamedOpens have not yet been counted as misses.
	unnamedOpens int64
	inspecting   bool
	siblings     *siblings
}

// mean follows recent values. It is 0 until there is one.
type mean int64

func (m *mean) add(value int64) {
	if *m == 0 {
		*m = mean(max(value, 1))
	} else {
		*m += (mean(max(value, 1)) - *m) / 16
	}
}

// catalog owns the records of files, families and datasets, and the sum of the files' charges.
type catalog struct {
	keyOf, familyKeyOf func(string) protocol.Key

	files    map[string]*file
	families map[group]*family
	datasets map[group]*dataset
	limit    int
	// window is the bytes of the files that are held for reads to come.
	window int64
	// anyRemote says that some file has been found on remote storage.
	anyRemote bool
	credit    credit
}

func newCatalog(keyOf, familyKeyOf func(string) protocol.Key) catalog {
	return catalog{
		keyOf: keyOf, familyKeyOf: familyKeyOf, limit: leastRecords,
		files: map[string]*file{}, families: map[group]*family{}, datasets: map[group]*dataset{},
	}
}

// file returns the record of a whole file, and makes it if need be.
func (c *catalog) file(name string) *file {
	f := c.files[name]
	if f == nil {
		f = &file{path: name, key: c.keyOf(name), family: c.family(name)}
		f.family.files++
		f.family.dataset.count(1)
		c.files[name] = f
	}
	return f
}

// entry returns the record for a plan's entry. Each range has a record of its own, which the catalog does not keep.
func (c *catalog) entry(e protocol.Entry) *file {
	if e.Length > 0 {
		key := protocol.Key{Low: c.keyOf(e.Path).Low + 1 + uint64(e.Offset)}
		return &file{path: e.Path, key: key, offset: e.Offset, length: e.Length, family: c.family(e.Path)}
	}
	return c.file(e.Path)
}

// opensFor reports whether the latest use of a file is a plan's open of it for a batch.
func (c *catalog) opensFor(name string, p *plan, batch int64) bool {
	f := c.files[name]
	return f != nil && len(f.uses) > 0 && f.uses[len(f.uses)-1].plan == p && f.uses[len(f.uses)-1].batch == batch
}

// needless reports whether the job will read a range from its file's copy: the last check found one, or such files are read whole.
func (c *catalog) needless(part *file) bool {
	f := c.files[part.path]
	return f != nil && (f.known.residence == inCache || part.reopened && f.family.dataset.usage.Whole())
}

func (c *catalog) family(name string) *family {
	folder, base := path.Split(name)
	g := group{folder, path.Ext(base)}
	f := c.families[g]
	if f == nil {
		f = &family{group: g, key: c.familyKeyOf(name), dataset: c.nearestDataset(g)}
		f.dataset.families++
		c.families[g] = f
	}
	return f
}

// nearestDataset returns the one that holds a folder, or a new one for the folder and its siblings.
func (c *catalog) nearestDataset(g group) *dataset {
	own := path.Clean(g.folder)
	parent := path.Dir(own)
	for folder := own; ; folder = path.Dir(folder) {
		if d := c.datasets[group{folder, g.suffix}]; d != nil && (d.planned || folder == own || folder == parent) {
			return d
		}
		if folder == path.Dir(folder) {
			return c.dataset(group{parent, g.suffix})
		}
	}
}

func (c *catalog) dataset(g group) *dataset {
	d := c.datasets[g]
	if d == nil {
		d = &dataset{group: g}
		c.datasets[g] = d
	}
	return d
}

// adopt moves a family to the dataset of a plan's root, with what was learned of it before the plan came.
func (c *catalog) adopt(f *family, root string) {
	from, to := f.dataset, c.dataset(group{root, f.suffix})
	if to.planned = true; to == from {
		return
	}
	if to.families == 0 && f.files > 0 {
		to.size, to.local, to.usage, to.slowSize = from.size, from.local, from.usage, from.slowSize
		to.trialFiles, to.trialBytes = from.trialFiles, from.trialBytes
	}
	c.leave(f)
	f.dataset = to
	to.families++
	to.count(f.files)
}

func (c *catalog) leave(f *family) {
	d := f.dataset
	d.files, d.records = d.files-f.files, d.records-f.files
	if d.families--; d.families == 0 {
		c.credit.forgive(d)
		delete(c.datasets, d.group)
	}
}

// forgetHabits drops what has been learned of how the job reads, and what it owes for guesses.
func (c *catalog) forgetHabits() {
	for _, d := range c.datasets {
		c.credit.forgive(d)
		d.usage, d.ends, d.trialFiles, d.trialBytes, d.slowSize = Usage{}, ends{}, 0, 0, 0
	}
}

// charge sets a file's share of the window.
func (c *catalog) charge(f *file, bytes int64) {
	c.window += bytes - f.charge
	f.charge = bytes
}

// drop takes out the record of an idle file.
func (c *catalog) drop(f *file) {
	f.family.files--
	f.family.dataset.count(-1)
	delete(c.files, f.path)
}

// forget drops the records that only save a later check, once there are many.
func (c *catalog) forget() {
	if len(c.files) <= c.limit && len(c.families) <= c.limit {
		return
	}
	for _, f := range c.files {
		if f.idle() {
			c.drop(f)
		}
	}
	for g, f := range c.families {
		if f.files == 0 && f.changedAt == 0 {
			c.leave(f)
			delete(c.families, g)
		}
	}
	c.limit = max(leastRecords, len(c.files)*3/2, len(c.families)*3/2)
}
