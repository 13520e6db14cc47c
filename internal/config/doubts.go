package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	// A number with no unit below leastPlainBytes was more likely meant as MB or GB.
	leastPlainBytes = 1_000_000
	// No copy takes less than a block of the cache directory.
	leastCacheBytes = 4096
)

var bitUnit = regexp.MustCompile(`\d ?[KMGT]b(/s)?$`)

// Doubt is a setting that is valid, but hardly what the user meant.
type Doubt struct {
	Flag string
	// Message names the cause and the next step.
	Message string
	// Useless says that the setting can do nothing of what it is for.
	Useless bool
}

// Doubts returns those about the command's own settings. Call it after Settings.
func (r *Reader) Doubts() (doubts []Doubt) {
	for _, row := range r.settings.table() {
		given, ok := r.given[row.flag]
		if !ok || r.flags.Lookup(row.flag) == nil {
			continue
		}
		if doubt := doubtAbout(row, strings.TrimSpace(given.Text)); doubt.Message != "" {
			doubt.Flag, doubt.Message = row.flag, given.Origin+" "+doubt.Message
			doubts = append(doubts, doubt)
		}
	}
	return doubts
}

func doubtAbout(row setting, text string) Doubt {
	digits := strings.TrimSuffix(text, "/s")
	number, err := strconv.ParseFloat(digits, 64)
	lacksUnit := err == nil && number > 0 && number < leastPlainBytes
	switch kind := row.value.Type(); {
	case (kind == "size" || kind == "rate") && lacksUnit && number < 1:
		return Doubt{Message: fmt.Sprintf("%s has no unit, so it is less than a byte; write one, as in %[1]sGB", digits), Useless: true}
	case kind == "size" && lacksUnit:
		return Doubt{
			Message: fmt.Sprintf("%s has no unit, so it is %[1]s bytes; write %[1]sGB or %[1]sMB, or %[1]sB if you mean bytes", digits),
			Useless: row.flag == "cache-size" && number < leastCacheBytes,
		}
	case kind == "rate" && lacksUnit:
		return Doubt{Message: fmt.Sprintf("%s has no unit, so it is %[1]s bytes a second, which can stall the job; write %[1]sMB, or %[1]sB if you mean bytes", digits)}
	case kind == "rate" && bitUnit.MatchString(text):
		return Doubt{Message: text + " is read as bytes a second, not bits; write an eighth of it if you mean bits, and the unit with a capital B"}
	case row.flag == "cache-dir" && reference.MatchString(row.value.String()):
		return Doubt{Message: fmt.Sprintf("%s makes a folder with %s in its name; if that is a variable, write its value instead", text, reference.FindString(row.value.String()))}
	}
	return Doubt{}
}
