package main

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
)

// schema is the contract, in no language.
type schema struct {
	groups   []group
	tables   []table
	records  []record
	comments map[token.Pos]string // the line comments of fields
}

// group is a block of constants, and an enum in C if it has a name.
type group struct {
	enum      string
	constants []constant
}

type constant struct{ name, value, comment string }

type table struct {
	name    string
	strings []string // quoted
}

type record struct {
	name   string
	packed bool
	size   int64
	fields []field
}

type field struct {
	name, comment string
	element       string // a Go integer type, "byte", or "struct NAME"
	count         int64  // 0 unless it is an array
	offset, size  int64
}

// sizes holds for each architecture that GoFetch runs on.
var sizes = types.SizesFor("gc", "amd64")

func load(folder string, names ...string) (*schema, error) {
	s, positions := &schema{comments: map[token.Pos]string{}}, token.NewFileSet()
	var files []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(positions, filepath.Join(folder, name), nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
		for node := range ast.Preorder(file) {
			if f, ok := node.(*ast.Field); ok && len(f.Names) > 0 {
				s.comments[f.Names[0].Pos()] = strings.TrimSpace(f.Comment.Text())
			}
		}
	}
	config := types.Config{Importer: importer.ForCompiler(positions, "source", nil), Sizes: sizes}
	checked, err := config.Check("protocol", positions, files, nil)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		for _, declaration := range file.Decls {
			if d, ok := declaration.(*ast.GenDecl); ok {
				s.add(d, checked.Scope())
			}
		}
	}
	return s, s.checkNames()
}

func directive(d *ast.GenDecl, name string) (argument string, found bool) {
	if d.Doc != nil {
		for _, line := range d.Doc.List {
			if argument, found = strings.CutPrefix(line.Text, "//abi:"+name); found {
				return strings.TrimSpace(argument), true
			}
		}
	}
	return "", false
}

func (s *schema) add(d *ast.GenDecl, scope *types.Scope) {
	if _, skip := directive(d, "skip"); skip {
		return
	}
	enum, _ := directive(d, "enum")
	prefix, _ := directive(d, "prefix")
	_, declared := directive(d, "struct")
	_, packed := directive(d, "packed")
	g := group{enum: enum}
	for _, spec := range d.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			for i, id := range spec.Names {
				name := prefix + strings.ToUpper(snake(id.Name))
				if c, ok := scope.Lookup(id.Name).(*types.Const); ok {
					g.constants = append(g.constants, constant{name, c.Val().ExactString(), strings.TrimSpace(spec.Comment.Text())})
					continue
				}
				t := table{name: name}
				for _, element := range spec.Values[i].(*ast.CompositeLit).Elts {
					t.strings = append(t.strings, element.(*ast.BasicLit).Value)
				}
				s.tables = append(s.tables, t)
			}
		case *ast.TypeSpec:
			if t := scope.Lookup(spec.Name.Name).Type(); declared || packed {
				s.records = append(s.records, record{snake(spec.Name.Name), packed, sizes.Sizeof(t), s.fields(t, 0)})
			}
		}
	}
	if len(g.constants) > 0 {
		s.groups = append(s.groups, g)
	}
}

// members calls visit with each field of a struct that the job sees, its name there and its offset.
func members(t types.Type, base int64, visit func(v *types.Var, name string, offset int64)) {
	st := t.Underlying().(*types.Struct)
	var all []*types.Var
	for v := range st.Fields() {
		all = append(all, v)
	}
	for i, offset := range sizes.Offsetsof(all) {
		switch tag := reflect.StructTag(st.Tag(i)).Get("abi"); {
		case tag == "end":
			return
		case tag == "-" || all[i].Name() == "_":
		case tag != "":
			visit(all[i], tag, base+offset)
		case all[i].Embedded():
			members(all[i].Type(), base+offset, visit)
		default:
			visit(all[i], snake(all[i].Name()), base+offset)
		}
	}
}

func (s *schema) fields(t types.Type, base int64) (fields []field) {
	members(t, base, func(v *types.Var, name string, offset int64) {
		f := field{name: name, comment: s.comments[v.Pos()], offset: offset, size: sizes.Sizeof(v.Type())}
		switch array, ok := v.Type().(*types.Array); {
		case name == "counters":
			f.element, f.count = "uint64", f.size/8
			s.addCounters(v.Type())
		case ok:
			f.element, f.count = elementOf(array.Elem()), array.Len()
		default:
			f.element = elementOf(v.Type())
		}
		fields = append(fields, f)
	})
	return fields
}

func (s *schema) addCounters(block types.Type) {
	g := group{enum: "counter"}
	members(block, 0, func(v *types.Var, _ string, base int64) {
		members(v.Type(), base, func(_ *types.Var, name string, offset int64) {
			g.constants = append(g.constants, constant{name: strings.ToUpper(name), value: fmt.Sprint(offset / 8)})
		})
	})
	s.groups = append(s.groups, g)
}

func elementOf(t types.Type) string {
	if basic, ok := t.Underlying().(*types.Basic); ok {
		return basic.Name()
	}
	named := t.(*types.Named).Obj()
	if named.Pkg().Path() == "sync/atomic" {
		return strings.ToLower(named.Name())
	}
	return "struct " + snake(named.Name())
}

// checkNames finds two constants with one name, of which Python would silently keep the last.
func (s *schema) checkNames() error {
	seen := map[string]bool{}
	for _, g := range s.groups {
		for _, c := range g.constants {
			if seen[c.name] {
				return fmt.Errorf("two constants would be named %s", c.name)
			}
			seen[c.name] = true
		}
	}
	return nil
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

func snake(name string) string { return strings.ToLower(wordStart.ReplaceAllString(name, "${1}_$2")) }
