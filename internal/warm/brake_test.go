package warm

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAMountThatThrottlesGetsFewerFilesAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const depth, files = 64, 4000
		b := newBrake(depth)
		run := func(allowed int64) (failures, most int64) {
			var running, failed, peak atomic.Int64
			_ = inParallel(t.Context(), depth, make([]int, files), func(ctx context.Context, _ int) error {
				return b.do(ctx, func() bool {
					now := running.Add(1)
					defer running.Add(-1)
					peak.Store(max(peak.Load(), now))
					if time.Sleep(time.Millisecond); now > allowed {
						failed.Add(1)
					}
					return now > allowed
				})
			})
			return failed.Load(), peak.Load()
		}
		if failures, _ := run(16); failures > files/10 {
			t.Errorf("%d of %d requests were too many", failures, files)
		}
		if _, most := run(depth); most < depth*3/4 {
			t.Errorf("only %d requests were made at once after the mount had recovered", most)
		}
	})
}
