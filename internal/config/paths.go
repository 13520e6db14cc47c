package config

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
)

// Path is an absolute path.
type Path string

// Set expands the path's start, and joins a relative path to the working directory.
func (p *Path) Set(text string) error {
	if text == "" {
		return errors.New("the path is empty")
	}
	start, rest, err := expandStart(text)
	if err != nil {
		return err
	}
	absolute, err := filepath.Abs(start + rest)
	*p = Path(absolute)
	return err
}

func (p *Path) String() string { return string(*p) }

// Type names the value in help texts.
func (*Path) Type() string { return "path" }

// reference matches $NAME, ${NAME} and $$.
var reference = regexp.MustCompile(`\$(?:[A-Za-z_]\w*|\{[A-Za-z_]\w*\}|\$)`)

// expandStart returns the folder that a path's first element stands for, if it is ~, ~USER or a
// variable that is set, and the rest. No shell expands these in quotes, or ~ after "--flag=".
func expandStart(path string) (start, rest string, err error) {
	first, _, _ := strings.Cut(path, "/")
	switch {
	case first == "~":
		start, err = os.UserHomeDir()
	case strings.HasPrefix(first, "~"):
		if account, unknown := user.Lookup(first[1:]); unknown == nil {
			start = account.HomeDir
		}
	case reference.FindString(first) == first:
		start = os.ExpandEnv(first)
	}
	if start == "" {
		return "", path, err
	}
	return start, path[len(first):], nil
}

// expandVariables replaces each $NAME and ${NAME} by its value, and $$ by $.
func expandVariables(text string) (expanded string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(name string) string {
		if name == "$$" {
			return "$"
		}
		value := os.ExpandEnv(name)
		if value == "" {
			err = fmt.Errorf("%s is not set; export it, or write $$ for a dollar sign", name)
		}
		return value
	})
	return expanded, err
}
