package readahead

import (
	"context"
	"sync"
	"time"
)

const (
	// A file that no plan has named is left alone for firstLook, by when most have been closed again.
	firstLook = 20 * time.Millisecond
	// It is loaded whole only if it has leastUnplanned bytes, and has been in use for lastingUse.
	leastUnplanned = 8 << 20
	lastingUse     = 500 * time.Millisecond
	// frequentOpens within lastingUse count as keeping the file open.
	frequentOpens = 4
	// manyRuns at separate places show a lasting use sooner.
	manyRuns = 32

	shortestPause, longestPause = 20 * time.Millisecond, 2 * time.Second
)

// watch works on a file for as long as the job uses it.
func (f *file) watch() {
	defer f.release()
	for opens := 0; ; {
		opens = f.watchUse(opens)
		f.reader.mu.Lock()
		done := f.ctx.Err() != nil || f.job.opens == opens && !f.job.planned
		if done {
			f.watched = false
			if f.users == 1 && !f.ranged {
				f.forget()
			}
		}
		f.reader.mu.Unlock()
		if done {
			return
		}
	}
}

// watchUse follows the job's descriptors and loads the file whole, until the job has let go of it.
// It is given, and returns, the number of the job's opens that have been dealt with.
func (f *file) watchUse(opens int) int {
	began := time.Now()
	if !f.jobUse().planned && !sleep(f.ctx, firstLook) || f.stat() != nil {
		return opens
	}
	ctx, cancel := context.WithCancel(f.ctx)
	followers, whole := followers{file: f}, whole{file: f, chunks: chunks{file: f}}
	defer func() {
		cancel()
		followers.wait.Wait()
		whole.end()
	}()
	lasting, checkedAt, pause := false, began, shortestPause
	for ctx.Err() == nil {
		job := f.jobUse()
		if !job.planned && !f.remote { // the kernel's own readahead is enough
			return job.opens
		}
		if f.remote {
			followers.start(ctx, job.latest)
		}
		if !job.planned && time.Since(checkedAt) >= lastingUse {
			if job.opens-opens < frequentOpens && job.usedAt.Before(checkedAt) && !f.jobHas(job.latest) {
				return job.opens
			}
			lasting, checkedAt, opens = true, time.Now(), job.opens
		}
		pause = min(max(pause+pause/8, shortestPause), longestPause) // a job that has been idle is noticed in an eighth of that time
		if job.planned || (lasting || job.immovable || job.runs >= manyRuns) && f.size() >= leastUnplanned && time.Since(job.streamedAt) > longestPause {
			if whole.advance(ctx, job) {
				pause = shortestPause
			}
		}
		if !lasting && !job.planned {
			pause = min(pause, lastingUse-time.Since(began))
		}
		f.awaitNews(pause)
	}
	return opens
}

// awaitNews sleeps for at least shortestPause, and then until the pause is over or Hold is called.
func (f *file) awaitNews(pause time.Duration) {
	if sleep(f.ctx, shortestPause) {
		select {
		case <-f.news:
		case <-time.After(pause - shortestPause):
		case <-f.ctx.Done():
		}
	}
}

// followers are the goroutines that read ahead of the job's descriptors.
type followers struct {
	file    *file
	wait    sync.WaitGroup
	running sync.Map // of descriptor
}

func (fs *followers) start(ctx context.Context, latest []descriptor) {
	for _, d := range latest {
		if _, running := fs.running.LoadOrStore(d, true); !running {
			fs.wait.Go(func() {
				defer fs.running.Delete(d)
				fs.file.follow(ctx, d)
			})
		}
	}
}
