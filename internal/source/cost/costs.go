// Package cost measures what a source's requests take, and prices the requests that a job would have made. It does no I/O.
package cost

// defaultReadahead is Linux's.
const defaultReadahead = 128 << 10

// Costs are what one request takes while the source is not crowded. Times are seconds, and 0 where nothing was measured.
// Their JSON is stored in the cache directory.
type Costs struct {
	// Lookup, Missing and List are for requests that reach the server: for a file's attributes, for a name that does not exist, for a folder.
	Lookup  float64 `json:"lookup"`
	Missing float64 `json:"missing"`
	List    float64 `json:"list"`
	Open    float64 `json:"open"`
	// Reads are for the first read of a handle, from the smallest size that was measured to the largest.
	Reads []Point `json:"reads"`
	// Stream is the bytes a second that a handle then gives, on a source that goes on sending unasked.
	Stream float64 `json:"stream"`
	// MostReads and MostBytes are what the source gave in a second, if it was seen to give no more.
	MostReads float64 `json:"most_reads"`
	MostBytes float64 `json:"most_bytes"`
	// Readahead is the kernel's for this mount, in bytes.
	Readahead float64 `json:"readahead"`
	// Forgets says that an open drops the file's cached pages. It is nil until that is known.
	Forgets *bool `json:"forgets"`

	// seenReads is the most reads that this run has had in a second, with a queue or without.
	seenReads float64
}

// Point is the time for a read of some size.
type Point struct {
	Bytes   float64 `json:"bytes"`
	Seconds float64 `json:"seconds"`
}

// Requests are what a job asks of one source. They are expected numbers, and so need not be whole.
type Requests struct {
	Lookups, Missing, Lists, Opens float64
	// Reads each begin at a new place, and bring ReadBytes in all. The kernel reads ahead for the FollowingBytes.
	Reads, ReadBytes, FollowingBytes float64
}

// Add adds a multiple of other requests.
func (r *Requests) Add(other Requests, times float64) {
	r.Lookups += times * other.Lookups
	r.Missing += times * other.Missing
	r.Lists += times * other.Lists
	r.Opens += times * other.Opens
	r.Reads += times * other.Reads
	r.ReadBytes += times * other.ReadBytes
	r.FollowingBytes += times * other.FollowingBytes
}

// Window is the bytes that the kernel reads round a page fault, and the most that it asks for at the start of a run.
func (c *Costs) Window() float64 {
	if c.Readahead > 0 {
		return c.Readahead
	}
	return defaultReadahead
}

// sequentialWindow is what a reader in order has in flight: two requests, each of which grows to two windows.
func (c *Costs) sequentialWindow() float64 { return 4 * c.Window() }

// Read is the time for one read at a new place.
func (c *Costs) Read(bytes float64) float64 {
	if len(c.Reads) == 0 {
		return 0
	}
	below := c.Reads[0]
	for _, above := range c.Reads {
		if bytes <= above.Bytes && bytes > below.Bytes {
			return below.Seconds + (above.Seconds-below.Seconds)*(bytes-below.Bytes)/(above.Bytes-below.Bytes)
		}
		if above.Bytes < bytes {
			below = above
		}
	}
	// Outside what was measured only the time on the link changes, which is never the whole of a read's.
	rate := c.MostBytes
	if c.Stream > 0 {
		rate = c.Stream
	}
	return below.Seconds + (bytes-below.Bytes)/max(rate, 4*below.Bytes/below.Seconds, leastRate(rate))
}

// leastRate stands in for a link that has never been the limit.
func leastRate(measured float64) float64 {
	if measured > 0 {
		return 0
	}
	return 1e9
}

// Price is how long one thread takes for the requests. It is not known if they hold reads and none was measured.
func (c *Costs) Price(r Requests) (seconds float64, known bool) {
	missing := c.Missing
	if missing == 0 {
		missing = c.Lookup
	}
	seconds = r.Lookups*c.Lookup + r.Missing*missing + r.Lists*c.List + r.Opens*c.Open
	if r.Reads > 0 {
		seconds += r.Reads * c.Read(r.ReadBytes/r.Reads)
	}
	if window := c.sequentialWindow(); c.Stream > 0 {
		seconds += r.FollowingBytes / c.Stream
	} else {
		seconds += r.FollowingBytes / window * c.Read(window)
	}
	return seconds, len(c.Reads) > 0 || r.Reads+r.FollowingBytes == 0
}

// Least is how long the source needs for the requests, however many threads make them. Whether it was short
// of requests or of bytes is not known, so the shorter time is taken.
func (c *Costs) Least(r Requests) float64 {
	if c.MostReads <= 0 || c.MostBytes <= 0 {
		return 0
	}
	return min((r.Reads+r.FollowingBytes/c.Window())/c.MostReads, (r.ReadBytes+r.FollowingBytes)/c.MostBytes)
}

// Or fills in what is not known from an earlier measurement. A limit that was seen then holds until the source gives
// clearly more. Reads that now take far longer have then waited for it, as a few do that are all made in one burst.
func (c Costs) Or(earlier Costs) Costs {
	or := func(now *float64, before float64) {
		if *now == 0 {
			*now = before
		}
	}
	or(&c.Lookup, earlier.Lookup)
	or(&c.Missing, earlier.Missing)
	or(&c.List, earlier.List)
	or(&c.Open, earlier.Open)
	or(&c.Stream, earlier.Stream)
	limited := c.MostReads == 0 && earlier.MostReads > 0 && c.seenReads <= queueing*earlier.MostReads
	if limited {
		c.MostReads, c.MostBytes = earlier.MostReads, earlier.MostBytes
	}
	if len(c.Reads) == 0 || limited && c.Reads[0].Seconds > queueing*earlier.Read(c.Reads[0].Bytes) && len(earlier.Reads) > 0 {
		c.Reads = earlier.Reads
	}
	if c.Forgets == nil {
		c.Forgets = earlier.Forgets
	}
	return c
}

// Valid reports whether costs that were read from a file could have been measured.
func (c *Costs) Valid() bool {
	const longest, fastest = 3600, 1e15
	for _, seconds := range []float64{c.Lookup, c.Missing, c.List, c.Open} {
		if seconds < 0 || seconds > longest {
			return false
		}
	}
	for _, rate := range []float64{c.Stream, c.MostReads, c.MostBytes, c.Readahead} {
		if rate != 0 && rate < 1e-3 || rate > fastest {
			return false
		}
	}
	for i, p := range c.Reads {
		if p.Bytes < 1 || p.Bytes > fastest || p.Seconds < 1e-9 || p.Seconds > longest || i > 0 && p.Bytes <= c.Reads[i-1].Bytes {
			return false
		}
	}
	return true
}
