package predict

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

func TestScansAreFollowed(t *testing.T) {
	const count = 400
	draw := rand.New(rand.NewPCG(1, 2))
	var stems []string
	for range count {
		stems = append(stems, fmt.Sprintf("x%xq", draw.Uint64()))
	}
	each := func(format string) (text string) {
		for i, stem := range stems {
			text += fmt.Sprintf(format, stem, i%7)
		}
		return text
	}
	for name, c := range map[string]struct {
		manifest, text string
		order          []string
	}{
		"stems":          {"/d/list.txt", each("%s %d\n"), stems},
		"a table":        {"/d/train.csv", "label,file\n" + each("%[2]d,./images/%[1]s.jpg\r\n"), stems},
		"JSON on a line": {"/d/all.json", "[" + each(`{"file": "%s.jpg", "boxes": [%d, 0.5]}, `) + "]", stems},
		"a sorted folder, with labels in another": {"/d/notes.txt", "", slices.Sorted(slices.Values(stems))},
	} {
		synctest.Test(t, func(t *testing.T) {
			listings := map[string]*Listing{"/d/": NewListing([]string{"images/", "labels/"})}
			for folder, suffix := range map[string]string{"/d/images/": ".jpg", "/d/labels/": ".txt"} {
				listings[folder] = NewListing(strings.Fields(strings.Join(stems, suffix+" ") + suffix))
			}
			f := NewForecaster(Options{
				Markov: true, Confidence: 0.6, TopK: 128, List: func(folder string) *Listing { return listings[folder] },
				Text: func(path string) string { return map[string]string{c.manifest: c.text}[path] },
			})
			right, wrong := 0, 0
			read := func(path string) {
				for _, guess := range f.Observe(&Access{Item: Item{Path: path}}) {
					switch guess.Fate {
					case Right:
						right++
					case Wrong:
						wrong++
					}
				}
				synctest.Wait()
			}
			read(c.manifest)
			for _, stem := range c.order {
				read("/d/images/" + stem + ".jpg")
				read("/d/labels/" + stem + ".txt")
			}
			if right < 2*count-40 || wrong > count/10 {
				t.Errorf("%s: %d right and %d wrong, of %d reads", name, right, wrong, 2*count)
			}
		})
	}
}

func FuzzManifest(f *testing.F) {
	f.Add("a.jpg 1\nb/c.jpg 2\n./ . /", "/d/a.jpg", "/d/b/c.jpg")
	f.Fuzz(func(t *testing.T, text, first, second string) {
		l := lister{catalog: newCatalog(), manifests: &manifests{loaded: []*Manifest{NewManifest(text, wordLimit)}}}
		l.read(&step{Item: Item{Path: first}})
		l.read(&step{Item: Item{Path: second}})
		l.rewind()
		for guesses := 0; ; guesses++ {
			if id, _ := l.next(); id == 0 {
				break
			} else if guesses > 2*len(text) {
				t.Fatal("more guesses than words")
			}
		}
	})
}
