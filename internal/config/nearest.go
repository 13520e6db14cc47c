package config

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var withoutPunctuation = strings.NewReplacer("-", "", "_", "", ".", "")

// Nearest returns the name that a mistyped word was probably meant to be, or "" if none is like it.
// A name is like a word that is a few letters off, or that starts or ends with it, or the reverse.
func Nearest(word string, names []string) string {
	normal := func(text string) string { return withoutPunctuation.Replace(strings.ToLower(text)) }
	affix := func(part, whole string) bool {
		return len(part) >= 4 && (strings.HasPrefix(whole, part) || strings.HasSuffix(whole, part))
	}
	word = normal(word[:min(len(word), 100)])
	best, least := "", 0
	for _, name := range names {
		other := normal(name)
		distance := levenshtein.ComputeDistance(word, other)
		swapped := distance == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(word))), slices.Sorted(slices.Values([]byte(other))))
		alike := swapped || distance <= min(2, len(word)/2) || distance <= len(word)/4 || affix(word, other) || affix(other, word)
		if alike && (best == "" || distance < least) {
			best, least = name, distance
		}
	}
	return best
}
