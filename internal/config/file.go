package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

const fileLimit = 1 << 20

// readFile returns the texts that a config file gives for each key, all of them checked.
func readFile(path string) (map[string][]string, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, fileLimit+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", err)
	}
	values, err := parseFile(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return values, nil
}

func parseFile(text []byte) (map[string][]string, error) {
	if len(text) > fileLimit {
		return nil, fmt.Errorf("a config file may have %d bytes at most", fileLimit)
	}
	scratch := Defaults()
	p := parser{table: scratch.table(), values: map[string][]string{}}
	// Every document is read, so that settings after a "---" are not passed over.
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return p.values, nil
		} else if err != nil {
			return nil, syntaxError(text, err)
		}
		for _, top := range document.Content {
			if err := p.section("", top); err != nil {
				return nil, err
			}
		}
	}
}

// unquoted matches a value that YAML takes for an alias, a mapping or a list, and a user for a pattern or a variable.
var unquoted = regexp.MustCompile(`(?:^\s*- +|: +\[? *|[,[] *)(\*(?:\{[^\s{}]*\}|[^\s,\]}])*|\{[^\s{}:]*\}[^\s,\]]+|\[[^\s[\]]*\][^\s,\]}]+|\$\{\w+\}[^\s,\]}]*)`)

// syntaxError adds the likely cause to an error of YAML's.
func syntaxError(text []byte, err error) error {
	for i, line := range strings.Split(string(text), "\n") {
		if strings.HasPrefix(line, "```") {
			return fmt.Errorf("line %d is a Markdown fence, not YAML; remove it", i+1)
		}
		line, _, _ = strings.Cut(" "+line, " #")
		if found := unquoted.FindStringSubmatch(line); found != nil && yaml.Unmarshal([]byte(line), new(yaml.Node)) != nil {
			return fmt.Errorf("line %d: YAML needs quotes around %s; write %[2]q", i+1, found[1])
		}
	}
	return fmt.Errorf("%w; YAML takes `key: value` lines with plain spaces, not tabs or no-break spaces, and patterns in quotes", err)
}

type parser struct {
	table  []setting
	values map[string][]string
}

func (p *parser) section(prefix string, node *yaml.Node) error {
	if node.Tag == "!!null" {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected `key: value` lines with a plain space after the colon, such as %s", node.Line, p.nearest(prefix))
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		name, value := node.Content[i], node.Content[i+1]
		if value.Alias != nil {
			value = value.Alias
		}
		if err := p.entry(prefix+strings.ToLower(name.Value), name.Line, value); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) entry(key string, line int, value *yaml.Node) error {
	for _, row := range p.table {
		if row.key == key {
			return p.setting(row, line, value)
		}
		if strings.HasPrefix(row.key, key+".") {
			return p.section(key+".", value)
		}
	}
	return fmt.Errorf("line %d: unknown key %q; the nearest is %s", line, key, p.nearest(key))
}

func (p *parser) setting(row setting, line int, value *yaml.Node) error {
	if _, twice := p.values[row.key]; twice {
		return fmt.Errorf("line %d: %s is set twice", line, row.key)
	}
	items := []*yaml.Node{value}
	if _, many := row.value.(list); many && value.Kind == yaml.SequenceNode {
		items = value.Content
	}
	if _, pairs := row.value.(*S3Mounts); pairs && value.Kind == yaml.MappingNode {
		items = nil
		for pair := range slices.Chunk(value.Content, 2) {
			items = append(items, &yaml.Node{Kind: pair[1].Kind, Line: pair[0].Line, Value: pair[0].Value + "=" + pair[1].Value})
		}
	}
	p.values[row.key] = nil
	for _, item := range items {
		if item.Alias != nil {
			item = item.Alias
		}
		if item.Tag == "!!null" {
			continue
		}
		if _, patterns := row.value.(*Globs); patterns && item.Kind != yaml.ScalarNode {
			return fmt.Errorf(`line %d: %s takes patterns in quotes, such as ["*.json", "{a,b}"]`, item.Line, row.key)
		}
		if item.Kind != yaml.ScalarNode {
			return fmt.Errorf("line %d: %s takes a %s", item.Line, row.key, row.value.Type())
		}
		text, err := textFor(row, item.Value)
		if err == nil {
			err = row.value.Set(text)
		}
		if err != nil {
			return fmt.Errorf("line %d: %s: %w", item.Line, row.key, err)
		}
		p.values[row.key] = append(p.values[row.key], text)
	}
	return nil
}

// textFor turns a value in the file into what the setting's flag would be given.
func textFor(row setting, text string) (string, error) {
	switch row.value.(type) {
	case *SharedStore:
		return text, nil // a password may have a dollar sign in it
	case *Path:
		if !strings.Contains(text, "/") {
			text = strings.ReplaceAll(text, `\`, "/") // as it was typed on Windows
		}
	}
	return expandVariables(text)
}

// nearest returns the known key or section that is closest to a mistyped or misplaced one.
func (p *parser) nearest(key string) string {
	key = key[:min(len(key), 100)]
	best, least := "", len(key)+1000
	// The right name in the wrong section is nearer than any misspelling.
	var homes []string
	for _, row := range p.table {
		if strings.HasSuffix(row.key, "."+key[strings.LastIndexByte(key, '.')+1:]) {
			homes = append(homes, row.key)
		}
	}
	if len(homes) == 1 {
		return homes[0]
	}
	for _, row := range p.table {
		last := strings.LastIndexByte(row.key, '.')
		top, rest, _ := strings.Cut(row.key, ".")
		section, name := row.key[:last], row.key[last+1:]
		for _, c := range [][2]string{{row.key, row.key}, {rest, row.key}, {name, row.key}, {row.flag, row.key}, {top, top}, {section, section}} {
			if d := levenshtein.ComputeDistance(key, c[0]); d < least && c[1]+"." != key {
				best, least = c[1], d
			}
		}
	}
	return best
}
