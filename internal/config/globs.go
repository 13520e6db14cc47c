package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Globs are patterns for paths. One that does not start with "/" may match at any depth, and one
// that matches a folder covers all that is in it.
type Globs []string

const anyDepth = "/**/"

var (
	// listItem matches up to a comma or semicolon that is not escaped, in braces or in brackets.
	listItem = regexp.MustCompile(`(?:\\.|\{(?:[^{}]|\{[^{}]*\})*\}|\[[^]]*\]|[^,;])+`)
	// spaced matches a space that parts two patterns, as in "*.bin *.json".
	spaced  = regexp.MustCompile(`(\.\w+) +\*`)
	special = regexp.MustCompile(`[*?[\]{}\\]`)
)

func (*Globs) list() {}

// Set adds a pattern, or each of a list such as "*.bin,*.json".
func (g *Globs) Set(text string) error {
	if text == "" || !doublestar.ValidatePattern(text) {
		return fmt.Errorf(`%q is not a valid pattern; write one such as '*.json', with \ before a [ or { that is part of a name`, text)
	}
	// The whole text counts too, since a name may have a comma in it.
	whole, err := absolutePattern(text)
	if err != nil {
		return err
	}
	g.add(whole)
	items := listItem.FindAllString(spaced.ReplaceAllString(text, "$1,*"), -1)
	if slices.Equal(items, []string{text}) || exists(whole) || exists(text) {
		return nil
	}
	for _, item := range items {
		if item = strings.TrimSpace(item); item != "" && doublestar.ValidatePattern(item) {
			pattern, err := absolutePattern(item)
			if err != nil {
				return err
			}
			g.add(pattern)
		}
	}
	return nil
}

// exists reports whether a pattern is the name of a file, or has all its separators in the name of a folder.
func exists(pattern string) bool {
	if folder, rest := doublestar.SplitPattern(pattern); strings.ContainsAny(folder, ",;") && !strings.ContainsAny(rest, ",;") {
		pattern = folder
	}
	_, err := os.Lstat(pattern)
	return err == nil
}

func (g *Globs) add(pattern string) {
	if !slices.Contains(*g, pattern) {
		*g = append(*g, pattern)
	}
}

func absolutePattern(text string) (string, error) {
	if IsS3(text) {
		return "/" + strings.TrimSuffix(text, "/"), nil // `warm` matches a URL as a path below the root
	}
	start, rest, err := expandStart(text)
	if err != nil {
		return "", err
	}
	pattern := filepath.Clean(literal(start) + rest)
	switch first, _, _ := strings.Cut(pattern, "/"); first {
	case "":
		return pattern, nil
	case ".", "..":
		here, err := os.Getwd()
		if err == nil {
			here, err = filepath.EvalSymlinks(here) // ".." is the kernel's, not the shell's
		}
		return filepath.Join(literal(here), pattern), err
	}
	return anyDepth + pattern, nil
}

// literal returns the pattern that matches just this path.
func literal(path string) string { return special.ReplaceAllString(path, `\$0`) }

// WithLinksResolved adds, for each pattern whose fixed start leads through a symbolic link, the
// pattern for the link's target. A relative pattern is tried from the working directory.
func (g Globs) WithLinksResolved() Globs {
	all := slices.Clone(g)
	for _, pattern := range g {
		if relative, found := strings.CutPrefix(pattern, anyDepth); found {
			here, _ := os.Getwd() // without one, it is tried from the root
			pattern = filepath.Join("/", literal(here), relative)
		}
		// The added element makes a pattern with no wildcard all folder.
		folder, rest := doublestar.SplitPattern(pattern + "/*")
		target, err := filepath.EvalSymlinks(folder)
		for ; err != nil && folder != "/"; target, err = filepath.EvalSymlinks(folder) { // the job may make the rest
			folder, rest = filepath.Dir(folder), literal(filepath.Base(folder))+"/"+rest
		}
		if err == nil && target != folder {
			all.add(filepath.Join(literal(target), filepath.Dir(rest)))
		}
	}
	return all
}

// Match reports whether any pattern covers an absolute path.
func (g Globs) Match(path string) bool {
	for _, pattern := range g {
		if doublestar.MatchUnvalidated(pattern, path) || doublestar.MatchUnvalidated(pattern+"/**", path) {
			return true
		}
	}
	return false
}

func (g *Globs) String() string { return strings.Join(*g, ";") }

// Type names the value in help texts.
func (*Globs) Type() string { return "pattern" }
