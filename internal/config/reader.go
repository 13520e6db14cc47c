package config

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Reader finds one command's settings.
type Reader struct {
	flags    *pflag.FlagSet
	file     *string
	settings Settings
	given    map[string]Given // by flag
	refused  error
}

// Given is a setting as the user wrote it.
type Given struct {
	// Origin is the flag, the variable, or the file and key.
	Origin string
	Text   string
}

// NewReader adds the named settings to a command's flags, or all if none is named, and --config.
func NewReader(flags *pflag.FlagSet, names ...string) *Reader {
	r := &Reader{flags: flags, settings: Defaults(), given: map[string]Given{}}
	r.file = flags.String("config", "", "YAML `file` of settings (or GOFETCH_CONFIG)")
	for _, row := range r.settings.table() {
		if len(names) == 0 || slices.Contains(names, row.flag) {
			if flag := flags.VarPF(flagValue{row.value, row.flag, r}, row.flag, "", row.usage); row.value.Type() == "bool" {
				flag.NoOptDefVal = "true"
			}
		}
	}
	return r
}

// Flags is NewReader for a command that needs only the settings.
func Flags(flags *pflag.FlagSet, names ...string) func() (Settings, error) {
	return NewReader(flags, names...).Settings
}

// Settings returns the settings, once the flags have been parsed.
func (r *Reader) Settings() (Settings, error) {
	err := cmp.Or(r.refused, r.complete())
	return r.settings, err
}

// flagValue tells its Reader what a flag was given.
type flagValue struct {
	pflag.Value
	flag   string
	reader *Reader
}

func (v flagValue) Set(text string) error {
	v.reader.given[v.flag] = Given{"--" + v.flag, text}
	err := v.Value.Set(text)
	if _, mayHoldSecret := v.Value.(address); mayHoldSecret && err != nil {
		// The error is kept for later, because pflag's own message would repeat the value.
		v.reader.refused = fmt.Errorf("--%s: %w", v.flag, err)
		return nil
	}
	return err
}

// complete fills in what no flag has set.
func (r *Reader) complete() error {
	file := *r.file
	if !r.flags.Changed("config") {
		file = os.Getenv(variableFor("config"))
	}
	start, rest, err := expandStart(file)
	if err != nil {
		return err
	}
	file = start + rest
	inFile, err := readFile(file)
	if err != nil {
		return err
	}
	for _, row := range r.settings.table() {
		variable := variableFor(row.flag)
		texts, origin := inFile[row.key], file+": "+row.key
		if r.flags.Changed(row.flag) {
			continue
		}
		if text := os.Getenv(variable); text != "" {
			texts, origin = []string{text}, variable
			if _, many := row.value.(list); many {
				texts = strings.FieldsFunc(text, func(r rune) bool { return r == ';' })
			}
		}
		for _, text := range texts {
			r.given[row.flag] = Given{origin, text}
			if err := row.value.Set(text); err != nil {
				return fmt.Errorf("%s: %w", origin, err)
			}
		}
	}
	return nil
}
