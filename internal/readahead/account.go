package readahead

import (
	"context"
	"sync"
)

const (
	// Each byte that the job has used pays for one more, or for up to eagerFactor.
	eagerFactor = 32
	// With no plan, that factor is reached once the job has used one part in provenShare of the file.
	provenShare = 64
	// allowance is how much more all files may load together. A planned one may draw on it at once,
	// and another up to unplannedFactor times its use.
	allowance       = 32 << 20
	unplannedFactor = 8
)

// terms are what a file's loading is paid from.
type terms struct {
	use, size int64
	// planned says that the samples lie in the file, and eager that all of it is worth having.
	planned, eager bool
}

func (t terms) earned() int64 {
	switch {
	case t.planned:
		return t.use * eagerFactor
	case t.eager:
		return int64(float64(t.use) * min(max(float64(t.use)*provenShare/float64(t.size)*eagerFactor, 1), eagerFactor))
	}
	return t.use
}

// account is what one round may load. It is safe for concurrent use.
type account struct {
	allowance *quota

	mu sync.Mutex
	terms
	spent, drawn int64 // in all, and from the allowance
	spentBefore  int64 // at the last update
	raised       chan struct{}
}

// update takes a new measure of the job's use, and reports whether that has grown or anything has been spent since the last.
func (a *account) update(t terms) (active bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t.eager == a.eager {
		t.use = max(t.use, a.use)
	}
	raised := t != a.terms
	if raised && a.raised != nil {
		close(a.raised)
		a.raised = nil
	}
	active = raised || a.spent > a.spentBefore
	a.terms, a.spentBefore = t, a.spent
	return active
}

// refund takes back the payment for what was not loaded after all.
func (a *account) refund(bytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spent -= bytes
}

// spend waits until so many bytes may be loaded.
func (a *account) spend(ctx context.Context, bytes int64) error {
	for {
		raised := a.try(bytes)
		if raised == nil {
			return nil
		}
		select {
		case <-raised:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// try spends the bytes if it may. Otherwise it returns a channel that is closed when it is worth trying again.
func (a *account) try(bytes int64) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.spent-a.drawn+bytes <= a.earned():
	case (a.planned || a.spent+bytes <= unplannedFactor*a.use) && a.allowance.take(bytes):
		a.drawn += bytes
	default:
		if a.raised == nil {
			a.raised = make(chan struct{})
		}
		return a.raised
	}
	a.spent += bytes
	return nil
}
