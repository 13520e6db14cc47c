package evict

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestOnlinePoliciesKeepTheContractWhenResizedAndToldToForget(t *testing.T) {
	model := randomModel(t, 3, 2)
	for _, name := range append(Names()[1:], "background") {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			capacity := rapid.IntRange(1, 40).Draw(t, "capacity")
			var policy Online
			if name == "background" {
				background := NewBackground(capacity, func() {}, func(capacity int) Online { return NewGuard(Config{Capacity: capacity, Model: model}) })
				defer background.Close()
				policy = background
			} else {
				policy = build(t, name, Config{Capacity: capacity, Model: model}).(Online)
			}
			random, cached := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), map[ID]bool{}
			evict := func(id ID) {
				if !cached[id] || policy.Contains(id) {
					t.Fatalf("wrong victim %d", id)
				}
				delete(cached, id)
			}
			for _, id := range drawTrace(t, 90, 600) {
				if background, ok := policy.(*Background); ok {
					background.Exchange(time.Time{})
				}
				switch random.IntN(20) {
				case 0:
					capacity = 1 + random.IntN(40)
					before := len(cached)
					if policy.Resize(capacity, evict); len(cached) != min(before, capacity) {
						t.Fatalf("%d of %d entries are left in room for %d", len(cached), before, capacity)
					}
				case 1, 2:
					policy.Forget(id)
					delete(cached, id)
				}
				if policy.Contains(id) != cached[id] {
					t.Fatalf("is %d among %v?", id, cached)
				}
				if random.IntN(2) == 0 && AccessHits(policy, []ID{id}) == 1 {
					continue
				}
				hit, evicted := policy.Access(id)
				if hit != cached[id] || (evicted != None) != (!hit && len(cached) == capacity) {
					t.Fatalf("hit %v, evicted %d, with %v cached in room for %d", hit, evicted, cached, capacity)
				}
				if evicted != None {
					evict(evicted)
				}
				cached[id] = true
			}
		}))
	}
}

func loop(length, times int) (requests []ID) {
	for i := range length * times {
		requests = append(requests, ID(i%length))
	}
	return requests
}

// drift draws from a window of ids that slides.
func drift(window, length int) (requests []ID) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range length {
		requests = append(requests, ID(1000+i/10+random.IntN(window)))
	}
	return requests
}

func missesOf(t *testing.T, name string, config Config, requests []ID) int {
	_, misses := evictions(build(t, name, config), requests)
	return misses
}

func TestLIRSAndTinyLFUKeepPartOfALoop(t *testing.T) {
	// After the first pass, 99 of the 150 hit.
	for name, want := range map[string]int{"lirs": 150 + 5*51, "tinylfu": 150 + 5*51, "lru": 900} {
		if got := missesOf(t, name, Config{Capacity: 100}, loop(150, 6)); got != want {
			t.Errorf("%s: %d misses, want %d", name, got, want)
		}
	}
}

func TestTinyLFUAdmitsWhatHasBecomePopular(t *testing.T) {
	requests := loop(50, 40)
	for _, id := range loop(50, 40) {
		requests = append(requests, id+50)
	}
	policy := build(t, "tinylfu", Config{Capacity: 60})
	evictions(policy, requests)
	if _, misses := evictions(policy, requests[len(requests)-50:]); misses != 0 {
		t.Errorf("%d of the new ids are still out", misses)
	}
}

func TestTheGuardMakesAUselessModelAsGoodAsTheBestClassicPolicy(t *testing.T) {
	config := Config{Capacity: 100, Model: randomModel(t, 2, 2)}
	for name, requests := range map[string][]ID{
		"loop": loop(150, 200), "drift": drift(120, 60_000), "one after the other": slices.Concat(loop(150, 200), drift(120, 60_000)),
	} {
		best := len(requests)
		for _, rival := range GuardRivals() {
			best = min(best, missesOf(t, rival, config, requests))
		}
		if got := missesOf(t, "learned", config, requests); got > best*103/100 {
			t.Errorf("%s: %d misses, and a classic policy has %d", name, got, best)
		}
	}
}

// gated is a policy that takes no request until it is let.
type gated struct {
	Online
	open chan struct{}
}

func (g gated) Access(id ID) (bool, ID) {
	<-g.open
	return g.Online.Access(id)
}

func awaitAdvice(b *Background) {
	b.Exchange(time.Time{})
	for waiting := true; waiting; runtime.Gosched() {
		b.advisor.mu.Lock()
		waiting = b.advisor.backlog > 0
		b.advisor.mu.Unlock()
	}
	b.Exchange(time.Time{})
}

func TestABackgroundFollowsAPolicyThatKeepsUp(t *testing.T) {
	b := NewBackground(320, func() {}, func(capacity int) Online { return newLIRS(Config{Capacity: capacity}) })
	defer b.Close()
	requests, misses := loop(2000, 10), 0
	for batch := range slices.Chunk(requests, 8) {
		_, more := evictions(b, batch)
		misses += more
		awaitAdvice(b)
	}
	if want, plain := missesOf(t, "lirs", Config{Capacity: 310}, requests), missesOf(t, "s3fifo", Config{Capacity: 320}, requests); misses > want || want >= plain {
		t.Errorf("%d misses; LIRS has %d, and S3-FIFO %d", misses, want, plain)
	}
}

func TestABackgroundNeverWaitsForItsPolicyAndStartsItAgainWhenRequestsAreFew(t *testing.T) {
	open, built := make(chan struct{}), 0
	defer close(open)
	b := NewBackground(100, func() {}, func(capacity int) Online {
		built++
		return gated{newLIRS(Config{Capacity: capacity}), open}
	})
	defer b.Close()
	requests, plain, now := drift(120, 2*mostBacklog), newS3FIFO(Config{Capacity: 100}), time.Now()
	for batch := range slices.Chunk(requests, 1000) {
		got, _ := evictions(b, batch)
		if want, _ := evictions(plain, batch); !slices.Equal(got, want) {
			t.Fatal("with no advice it is not an S3-FIFO")
		}
		b.Exchange(now)
	}
	if b.Exchange(now.Add(calmTime)); b.advisor != nil {
		t.Fatal("the backlog grows without bound")
	}
	if b.Exchange(now.Add(2 * calmTime)); built != 2 {
		t.Error("it did not start again")
	}
}

func TestAHurriedModelRepeatsWhatItSaidOfLikeRequests(t *testing.T) {
	config := Config{Capacity: 100, Model: randomModel(t, 4, 1)}
	calm, hurried := NewLearned(config), NewLearned(config)
	hurried.Hurry(true)
	skipped := 0
	for at, id := range loop(51, 200) {
		calm.Access(id)
		hurried.Access(id)
		if hurried.judge.skipping {
			skipped++
		}
		if want, got := calm.entries[calm.latest].prediction, hurried.entries[hurried.latest].prediction; at > 9000 {
			for i := range want {
				if got[i] < want[i]-0.05 || got[i] > want[i]+0.05 {
					t.Fatalf("request %d: %v, and the network says %v", at, got, want)
				}
			}
		}
	}
	if skipped < 9000 {
		t.Errorf("only %d requests went without the network", skipped)
	}
}
