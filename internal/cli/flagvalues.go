package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// flagIn returns the command's flag that a word names, or nil, and whether the word has the value too.
func flagIn(cmd *cobra.Command, word string) (flag *pflag.Flag, hasValue bool) {
	name, _, hasValue := strings.Cut(word, "=")
	if long, found := strings.CutPrefix(name, "--"); found {
		return cmd.Flags().Lookup(long), hasValue
	}
	if len(name) == 2 && name[0] == '-' {
		return cmd.Flags().ShorthandLookup(name[1:]), hasValue
	}
	return nil, false
}

// checkFlagValues refuses a flag whose value has been left out, as an unset shell variable leaves
// it. The parser would take the next flag, or the "--", for the value.
func checkFlagValues(cmd *cobra.Command, words []string) error {
	for i := 0; i+1 < len(words) && words[i] != "--"; i++ {
		flag, hasValue := flagIn(cmd, words[i])
		if flag == nil && cmd.Name() == "run" {
			break // the rest is the job's
		}
		if flag == nil || hasValue || flag.NoOptDefVal != "" {
			continue
		}
		i++
		if next, _ := flagIn(cmd, words[i]); next != nil || words[i] == "--" {
			kind, _ := pflag.UnquoteUsage(flag)
			following, _, _ := strings.Cut(words[i], "=")
			return fmt.Errorf("--%s lacks its value before %s; write --%[1]s %[3]s", flag.Name, following, strings.ToUpper(kind))
		}
	}
	return nil
}

// expandHome expands ~/ in the flags that are plain text. A shell does not, in --out=~/results.
func expandHome(cmd *cobra.Command) {
	home, err := os.UserHomeDir()
	if err != nil {
		return
	}
	expand := func(text string) string {
		if text == "~" || strings.HasPrefix(text, "~/") {
			return home + text[1:]
		}
		return text
	}
	// Neither type refuses any text.
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if list, ok := flag.Value.(pflag.SliceValue); ok && flag.Value.Type() == "stringArray" {
			texts := list.GetSlice()
			for i := range texts {
				texts[i] = expand(texts[i])
			}
			_ = list.Replace(texts)
		} else if text := flag.Value.String(); flag.Value.Type() == "string" && expand(text) != text {
			_ = flag.Value.Set(expand(text))
		}
	})
}

// expandedExclude returns a warning if the shell seems to have expanded the pattern of --exclude, so
// that all but its first match are among the words.
func expandedExclude(cmd *cobra.Command, words []string) []string {
	for pattern := range strings.SplitSeq(cmd.Flags().Lookup("exclude").Value.String(), ";") {
		first := strings.TrimPrefix(pattern, "/**/")
		at := slices.IndexFunc(words, func(word string) bool {
			return filepath.Dir(word) == filepath.Dir(first) && filepath.Ext(word) == filepath.Ext(first) && isFile(word) && isFile(first)
		})
		if at >= 0 && !slices.Contains(words, first) {
			return []string{fmt.Sprintf("the shell seems to have expanded the pattern of --exclude to %s, %s and so on; put it in quotes, as in --exclude '*%s'",
				first, words[at], filepath.Ext(first))}
		}
	}
	return nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}
