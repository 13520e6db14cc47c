package idtrace

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// number is an integer from -2^63 to 2^64-1.
type number struct {
	magnitude uint64
	negative  bool
}

func signed(value int64) number {
	if value < 0 {
		return number{-uint64(value), true}
	}
	return number{magnitude: uint64(value)}
}

func (n number) String() string {
	if n.negative {
		return "-" + strconv.FormatUint(n.magnitude, 10)
	}
	return strconv.FormatUint(n.magnitude, 10)
}

// maxExact is the bound below which a float64 holds every integer.
const maxExact = 1 << 53

func fromFloat(value float64) (number, error) {
	switch {
	case value != math.Trunc(value):
		return number{}, fmt.Errorf("%v is not a whole number", value)
	case math.Abs(value) >= maxExact:
		return number{}, fmt.Errorf("%v is too large to be exact as a floating-point number; save the ids as integers", value)
	}
	return signed(int64(value)), nil
}

// parseDigits is the fast path of parseNumber.
func parseDigits(text []byte) (n number, ok bool) {
	for _, c := range text {
		if c-'0' > 9 {
			return n, false
		}
		n.magnitude = n.magnitude*10 + uint64(c-'0')
	}
	return n, len(text) > 0 && len(text) < 20
}

var decimal = regexp.MustCompile(`^(\d+)(?:\.(\d*))?([eE][-+]?\d{1,3})?$`)

// parseNumber reads an id written as 123, -123, 0x7b, 123.0 or 1.23e2, and refuses a spelling
// that may have lost digits or that has two readings.
func parseNumber(text []byte) (number, error) {
	if n, ok := parseDigits(text); ok {
		return n, nil
	}
	if n, ok := parseDigits(bytes.TrimSuffix(text, []byte(".0"))); ok {
		return n, nil
	}
	unsigned, minus := strings.CutPrefix(string(text), "-")
	if !minus {
		unsigned = strings.TrimPrefix(unsigned, "+")
	}
	magnitude, err := parseMagnitude(unsigned)
	if errors.Is(err, strconv.ErrRange) || err == nil && minus && magnitude > 1<<63 {
		err = errors.New("is out of range: ids have at most 64 bits")
	}
	if err != nil {
		return number{}, fmt.Errorf("%.40q %w", text, err)
	}
	return number{magnitude, minus && magnitude != 0}, nil
}

func parseMagnitude(text string) (uint64, error) {
	notWhole := errors.New("is not a whole number")
	if digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x"); isHex {
		value, err := strconv.ParseUint(digits, 16, 64)
		if errors.Is(err, strconv.ErrSyntax) {
			err = notWhole
		}
		return value, err
	}
	parts := decimal.FindStringSubmatch(text)
	if parts == nil {
		return 0, notWhole
	}
	whole, fraction, exponent := parts[1], parts[2], parts[3]
	if exponent == "" {
		if len(fraction) == 3 && len(whole) <= 3 && whole[0] != '0' {
			return 0, fmt.Errorf("could be a decimal or %s%s; write ids without separators", whole, fraction)
		}
		if strings.Trim(fraction, "0") != "" {
			return 0, notWhole
		}
		return strconv.ParseUint(whole, 10, 64)
	}
	// Spreadsheets round from 12 digits on; below that, as in R's 1e+05, the zeros are real.
	const roundedFrom = 1e11
	value, _ := strconv.ParseFloat(text, 64)
	switch {
	case value >= maxExact || value >= roundedFrom && math.Log10(value) >= float64(len(whole)+len(fraction)):
		return 0, errors.New("may have lost digits to scientific notation; save the ids as integers")
	case value != math.Trunc(value):
		return 0, notWhole
	}
	return uint64(value), nil
}
