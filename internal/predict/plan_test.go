package predict

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAPlanAgreesWithAPlainList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p Plan[int]
		var list []*Use[int]
		t.Repeat(map[string]func(*rapid.T){
			"append": func(*rapid.T) { list = append(list, p.Append(0, 0, 0)) },
			"move": func(t *rapid.T) {
				if len(list) > 0 {
					rapid.SampledFrom(list).Draw(t, "use").Move(Stage(rapid.IntRange(0, 3).Draw(t, "stage")))
				}
			},
			"retire": func(t *rapid.T) {
				count := rapid.IntRange(0, len(list)).Draw(t, "count")
				p.Retire(func(u *Use[int]) bool { return slices.Contains(list[:count], u) }, func(u *Use[int]) { u.Move(Passed) })
				list = list[count:]
			},
			"": func(t *rapid.T) {
				var next *Use[int]
				started, end := 0, 0
				for i, u := range list {
					if u.Stage == Waiting && next == nil {
						next = u
					}
					if u.Stage == Started {
						started, end = started+1, i+1
					}
					if u.Ahead() != i {
						t.Fatalf("use %d is %d ahead", i, u.Ahead())
					}
				}
				if p.Next() != next || p.Started() != started || !slices.Equal(p.Window(), list[:end]) || p.Len() != len(list) {
					t.Fatalf("next %v, started %d, window %d; want %v, %d, %d", p.Next(), p.Started(), len(p.Window()), next, started, end)
				}
			},
		})
	})
}

func TestAPlanIsWrongOnlyIfMostOfItGoesUnread(t *testing.T) {
	for every, want := range map[int]bool{1: false, 2: false, 10: true} {
		var p Plan[int]
		for i := range 2000 {
			p.Score(i%every == 0)
		}
		if p.Wrong() != want {
			t.Errorf("with one use in %d opened, wrong is %v", every, p.Wrong())
		}
	}
}
