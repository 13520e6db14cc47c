// Package metrics reads a running engine's measures at intervals, and publishes them: to Prometheus,
// as CSV, and as the timeline of a summary. The names and help texts are the tags of stats.Status.
package metrics

import (
	"reflect"
	"strings"

	"gofetch/internal/stats"
)

type kind int

const (
	sum   kind = iota // only grows
	level             // holds at one moment
	rate              // follows from a window's sums
	part              // belongs to an optional part, which may be any of those
)

// field is one number of a status.
type field struct {
	name, help string
	kind       kind
	index      []int
}

func (f field) of(s *stats.Status) reflect.Value {
	return reflect.ValueOf(s).Elem().FieldByIndex(f.index)
}

func (f field) get(s *stats.Status) float64 {
	if value := f.of(s); value.CanInt() {
		return float64(value.Int())
	}
	return f.of(s).Float()
}

func (f field) set(s *stats.Status, number float64) {
	if value := f.of(s); value.CanInt() {
		value.SetInt(int64(number))
	} else {
		value.SetFloat(number)
	}
}

func fields() []field { return fieldsOf(reflect.TypeFor[stats.Status](), field{kind: level}) }

func fieldsOf(holder reflect.Type, outer field) (all []field) {
	kinds := map[string]kind{"Totals": sum, "Levels": level, "Rates": rate, "HitRate": rate, "Accuracy": rate}
	for member := range holder.Fields() {
		key, _, _ := strings.Cut(member.Tag.Get("json"), ",")
		f := field{outer.name + key, member.Tag.Get("help"), outer.kind, append(outer.index[:len(outer.index):len(outer.index)], member.Index...)}
		if k, special := kinds[member.Name]; special {
			f.kind = k
		}
		switch number := member.Type.Kind() == reflect.Int64 || member.Type.Kind() == reflect.Float64; {
		case key == "-" || !member.IsExported():
		case member.Anonymous:
			all = append(all, fieldsOf(member.Type, f)...)
		case member.Type.Kind() == reflect.Struct:
			f.name, f.kind = f.name+"_", part
			all = append(all, fieldsOf(member.Type, f)...)
		case number:
			if f.help == "" {
				f.help = "The summary's " + f.name + "."
			}
			all = append(all, f)
		}
	}
	return all
}

// Numbers returns all of a status's, by their names.
func Numbers(s *stats.Status) map[string]float64 {
	all := map[string]float64{}
	for _, f := range fields() {
		all[f.name] = f.get(s)
	}
	return all
}
