package main

import (
	"fmt"
	"strconv"
	"strings"
)

type text struct{ strings.Builder }

func (t *text) line(format string, arguments ...any) { fmt.Fprintf(t, format+"\n", arguments...) }

func trailing(comment string) string {
	if comment == "" {
		return ""
	}
	return "  // " + comment
}

func (s *schema) c() string {
	var out text
	out.line("// %s\n#pragma once\n\n#include <stddef.h>\n#include <stdint.h>", banner)
	for _, g := range s.groups {
		out.line("")
		if g.enum == "" {
			for _, c := range g.constants {
				out.line("#define %s %s%s", c.name, cValue(c.value), trailing(c.comment))
			}
			continue
		}
		out.line("enum %s {", g.enum)
		for _, c := range g.constants {
			out.line("    %s = %s,%s", c.name, c.value, trailing(c.comment))
		}
		out.line("};")
	}
	out.line("\n// Each of these initialises an array of strings.")
	for _, t := range s.tables {
		out.line("#define %s {%s}", t.name, strings.Join(t.strings, ", "))
	}
	for _, r := range s.records {
		if !r.packed {
			r.c(&out)
		}
	}
	return out.String()
}

func cValue(value string) string {
	switch number, err := strconv.ParseInt(value, 10, 64); {
	case err == nil && number < 0:
		return "(" + value + ")"
	case err == nil && number >= 1<<32:
		return fmt.Sprintf("%#xULL", number)
	}
	return value
}

// c declares all padding, so that the assertion of the size also proves each offset.
func (r record) c(out *text) {
	out.line("\nstruct %s {", r.name)
	var at int64
	padTo := func(offset int64) {
		if offset > at {
			out.line("    char unused_%d[%d];", at, offset-at)
		}
	}
	for _, f := range r.fields {
		padTo(f.offset)
		element, count := f.element, ""
		if element == "byte" {
			element = "char"
		} else if !strings.HasPrefix(element, "struct ") {
			element += "_t"
		}
		if f.count > 0 {
			count = fmt.Sprintf("[%d]", f.count)
		}
		out.line("    %s %s%s;%s", element, f.name, count, trailing(f.comment))
		at = f.offset + f.size
	}
	padTo(r.size)
	out.line("};\n_Static_assert(sizeof(struct %s) == %d, \"the layout is Go's\");", r.name, r.size)
}

var structCodes = map[string]string{"int64": "q", "uint64": "Q", "int32": "i", "uint32": "I", "int16": "h", "uint16": "H"}

func (s *schema) python() string {
	var out text
	out.line("# %s\n\"\"\"The constants of the contract between job and engine. internal/protocol/schema.go explains them.\"\"\"", banner)
	for _, g := range s.groups {
		out.line("")
		for _, c := range g.constants {
			out.line("%s = %s", c.name, c.value)
		}
	}
	for _, t := range s.tables {
		if len(t.strings) == 1 {
			out.line("\n%s = (b%s,)", t.name, t.strings[0])
		} else {
			out.line("\n%s = (\n    b%s,\n)", t.name, strings.Join(t.strings, ",\n    b"))
		}
	}
	for _, r := range s.records {
		if r.packed {
			format := "<"
			for _, f := range r.fields {
				format += structCodes[f.element]
			}
			out.line("\n%s = %q", strings.ToUpper(r.name), format)
		}
	}
	return out.String()
}
