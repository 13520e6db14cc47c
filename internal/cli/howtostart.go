package cli

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

var (
	assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)
	builtins   = []string{"cd", "source", ".", "export", "module", "ulimit", "for"}
)

// howToStart gives the next step for a command that could not be started.
func howToStart(command []string) string {
	word := command[0]
	switch better := corrected(command); {
	case word == "":
		return "the command is empty, as it is when a shell variable is not set"
	case strings.HasPrefix(word, "–") || strings.HasPrefix(word, "—"):
		return "that is a typographic dash; type two hyphens, --"
	case word == "--":
		return "write -- only once"
	case strings.HasPrefix(word, "-"):
		return "GoFetch's flags go before the --, and the job's after its program"
	case unit.MatchString(word):
		return "write a number and its unit with no space, as in 10" + word
	case !slices.Equal(better, command):
		return "try " + runLine(better)
	case isFile(word):
		return "name the program that runs it, or give it a valid #! line and `chmod +x` it"
	case strings.Contains(word, "/"):
		return "check the program's path, which is taken from the working directory"
	}
	return "check its spelling, and activate the environment that has it; a shell's aliases and functions cannot be run"
}

// corrected returns the command that was probably meant by one that cannot be run as it stands.
func corrected(command []string) []string {
	word := command[0]
	switch fields := strings.Fields(word); {
	case len(fields) > 1 && len(command) == 1 && !isFile(word) && strings.ContainsAny(word, "|&;<>$*'\"`"):
		return []string{"sh", "-c", word}
	case assignment.MatchString(word) && len(command) > 1:
		return append([]string{"env"}, command...)
	case len(fields) > 1 && !isFile(word):
		return corrected(append(fields, command[1:]...))
	case slices.Contains(builtins, word):
		return []string{"bash", "-c", shellescape.QuoteCommand(command) + " && " + python() + " train.py"}
	case filepath.Ext(word) == ".py":
		return append([]string{python()}, command...)
	case filepath.Ext(word) == ".sh" && isFile(word):
		return append([]string{"bash"}, command...)
	case filepath.Ext(word) == ".ipynb":
		return append([]string{"jupyter", "execute"}, command...)
	case word == "python":
		return append([]string{python()}, command[1:]...)
	case !strings.Contains(word, "/") && !isProgram(word) && isProgram("./"+word):
		return append([]string{"./" + word}, command[1:]...)
	}
	return command
}

func python() string {
	if !isProgram("python") && isProgram("python3") {
		return "python3"
	}
	return "python"
}

func isProgram(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// runLine is the line to type to run a command.
func runLine(command []string) string {
	return "`gofetch run -- " + shellescape.QuoteCommand(command) + "`"
}
