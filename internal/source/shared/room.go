package shared

import (
	"math"
	"strconv"
	"strings"
	"sync"
	"time"
)

// room keeps writes from filling a server that would then evict. Under a fresh shuffle nothing beats
// keeping a fixed part of the data, and evicting makes every node write the rest again in each epoch.
//
// Each client takes its share of what is free before it asks again, so that together they cannot overshoot.
type room struct {
	mu    sync.Mutex
	left  int64
	until time.Time
}

const (
	fullPercent = 90
	// A full server is asked again after roomLasts. One that has room, or does not evict, ten times later.
	roomLasts = time.Second
)

// take reports whether so many bytes may be written. It asks for the servers' INFO when it has to.
func (r *room) take(size int64, ask func() []string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.left == spent || time.Now().After(r.until) {
		r.left, r.until = allowance(ask()), time.Now().Add(10*roomLasts)
		if r.left == 0 {
			r.until = time.Now().Add(roomLasts)
		}
	}
	if r.left == 0 {
		return false
	}
	const entryOverhead = 128
	if r.left -= size + entryOverhead; r.left <= 0 {
		r.left = spent
	}
	return true
}

const spent = -1

// allowance is what one client may write to the servers that gave these reports, where 0 means that one is full.
func allowance(reports []string) int64 {
	least, shards := int64(math.MaxInt64), int64(0)
	for _, report := range reports {
		fields := map[string]string{}
		for line := range strings.Lines(report) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			fields[name] = value
		}
		number := func(name string) int64 {
			n, _ := strconv.ParseUint(fields[name], 10, 50) // what is missing counts as 0
			return int64(n)
		}
		if fields["role"] == "slave" || number("maxmemory") == 0 || fields["maxmemory_policy"] == "noeviction" {
			continue
		}
		free := number("maxmemory")*fullPercent/100 - number("used_memory")
		least, shards = min(least, max(free, 0)/max(number("connected_clients"), 1)), shards+1
	}
	if shards == 0 {
		return least
	}
	return least * shards * 3 / 4 // keys spread unevenly, and the allocator rounds up
}
