package config

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize"
)

// list marks a value that each Set adds to.
type list interface{ list() }

// Size is a number of bytes, or Auto.
type Size int64

// Set reads bytes, a number with a unit (kB, MiB, G, ...), or "auto".
func (s *Size) Set(text string) error {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, "auto") {
		*s = Auto
		return nil
	}
	// humanize would drop a comma, and so read a decimal comma's 1,5GB as 15GB.
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64/2 || strings.Contains(text, ",") {
		return fmt.Errorf("%q is not a size; write bytes or a number with a unit, such as 1.5GB or 512MiB", text)
	}
	*s = Size(n)
	return nil
}

func (s *Size) String() string {
	if *s == Auto {
		return "auto"
	}
	return strconv.FormatInt(int64(*s), 10)
}

// Type names the value in help texts.
func (*Size) Type() string { return "size" }

// sizeOrShare is a Size that may also be given as a percentage of what is free.
type sizeOrShare struct {
	*Size
	share *float64
}

func (s sizeOrShare) Set(text string) error {
	*s.share = 0
	digits, isShare := strings.CutSuffix(strings.TrimSpace(text), "%")
	if !isShare {
		return s.Size.Set(text)
	}
	var percent float64
	if (number{&percent, 100}).Set(digits) != nil {
		return fmt.Errorf("%q is not a percentage from 0%% to 100%%", text)
	}
	if *s.Size, *s.share = Auto, percent/100; percent == 0 {
		*s.Size = 0
	}
	return nil
}

// Rate is a number of bytes a second. 0 means no limit.
type Rate int64

// Set reads a size, with or without "/s".
func (r *Rate) Set(text string) error {
	var size Size
	if size.Set(strings.TrimSuffix(strings.TrimSpace(text), "/s")) != nil || size == Auto {
		return fmt.Errorf("%q is not a rate; write bytes a second, such as 200MB", text)
	}
	*r = Rate(size)
	return nil
}

func (r *Rate) String() string { return strconv.FormatInt(int64(*r), 10) }

// Type names the value in help texts.
func (*Rate) Type() string { return "rate" }

// Duration is a length of time that is not negative.
type Duration time.Duration

// Set reads seconds, or a number with a unit (500ms, 5m, 1h, 30d).
func (d *Duration) Set(text string) error {
	normal := strings.ReplaceAll(text, " ", "")
	if _, err := strconv.ParseFloat(normal, 64); err == nil {
		normal += "s"
	} else if days, err := strconv.ParseFloat(strings.TrimSuffix(normal, "d"), 64); err == nil {
		normal = strconv.FormatFloat(24*days, 'f', -1, 64) + "h"
	}
	parsed, err := time.ParseDuration(normal)
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a length of time; write seconds or a number with a unit, such as 500ms or 5m", text)
	}
	*d = Duration(parsed)
	return nil
}

func (d *Duration) String() string { return time.Duration(*d).String() }

// Type names the value in help texts.
func (*Duration) Type() string { return "time" }

// Count is a number of things at once.
type Count int

const countLimit = 4096

// Set reads a whole number from 1 to 4096.
func (c *Count) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 || n > countLimit {
		return fmt.Errorf("%q is not a whole number from 1 to %d", text, countLimit)
	}
	*c = Count(n)
	return nil
}

func (c *Count) String() string { return strconv.Itoa(int(*c)) }

// Type names the value in help texts.
func (*Count) Type() string { return "count" }

// Switch is a setting that is on or off. As a flag it needs no value.
type Switch bool

// Set reads true, yes, on or 1, and their opposites.
func (s *Switch) Set(text string) error {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		*s = true
	case "false", "no", "off", "0":
		*s = false
	default:
		return oneOf(new(string), "true", "false").Set(text)
	}
	return nil
}

func (s *Switch) String() string { return strconv.FormatBool(bool(*s)) }

// Type names the value in help texts.
func (*Switch) Type() string { return "bool" }

// choice is a setting that takes one of a few words, in any case.
type choice struct {
	value *string
	words []string
}

func oneOf(value *string, words ...string) choice { return choice{value, words} }

func (c choice) Set(text string) error {
	word := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(c.words, word) {
		word = word[:min(len(word), 100)]
		nearest := slices.MinFunc(c.words, func(a, b string) int {
			return levenshtein.ComputeDistance(word, a) - levenshtein.ComputeDistance(word, b)
		})
		return fmt.Errorf("%q is not one of %s; the nearest is %s", text, strings.Join(c.words, ", "), nearest)
	}
	*c.value = word
	return nil
}

func (c choice) String() string { return *c.value }

func (c choice) Type() string { return strings.Join(c.words, "|") }
