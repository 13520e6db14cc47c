package protocol

import (
	"slices"
	"strings"
)

// ValidPath reports whether a path could be a file's name on the board.
func ValidPath(name string) bool {
	return len(name) > 1 && len(name) <= nameLimit && name[0] == '/' && name[len(name)-1] != '/'
}

// NotData reports whether a path is code or one of the kernel's or the system's own files, which are never
// fetched, even if a plan names them. A stale copy of code would poison its compiled cache.
func NotData(name string) bool {
	return matches(name, strings.HasSuffix, notDataSuffixes) || matches(name, strings.Contains, notDataParts) ||
		matches(name, strings.HasPrefix, notDataFolders) && !matches(name, strings.HasPrefix, dataFolders)
}

// OfTheSystem reports whether a path is of a kind that programs and compilers read beside their data.
// Such a file is data only if the job says so.
func OfTheSystem(name string) bool {
	return matches(name, strings.HasSuffix, systemSuffixes) || matches(name, strings.Contains, systemParts) ||
		matches(name, strings.HasPrefix, systemFolders)
}

func matches(name string, has func(name, part string) bool, table []string) bool {
	return slices.ContainsFunc(table, func(part string) bool { return has(name, part) })
}
