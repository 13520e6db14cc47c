package cli

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gofetch/internal/cache/disk"
	"gofetch/internal/host"
)

const (
	// A folder is judged by its first entriesSampled entries.
	entriesSampled = 16
	// A dataset is looked for in the cache directory and in the levelsSearched folders above it.
	levelsSearched = 2
	// Each name may cost a request to a slow mount, and a command may have thousands.
	namesTried = 64
)

var (
	sampleName = regexp.MustCompile(`(?i)\.(jpe?g|png|bmp|p[pg]m|tiff?|webp|gif|dcm|wav|flac|mp3|ogg|mp4|avi|np[yz]|bin)$`)
	outputFlag = regexp.MustCompile(`(?i)^[\w.-]*(out|log|save|cache|te?mp|work|scratch|checkpoint|ckpt|result)`)
)

// cacheDirWarnings says what is wrong with where the user has put the cache. It reads nothing from a
// remote mount that the cache is on, so that one that hangs does not hold up the job.
func cacheDirWarnings(dir string, datasets []string, mounts host.Mounts) (warnings []string) {
	dir = resolved(dir, mounts)
	if mount := mounts.Holding(dir); mount.Kind() == host.Remote {
		warnings = append(warnings, fmt.Sprintf("the cache directory %s is on the %s mount %s, so its copies are no faster than that mount; "+
			"give --cache-dir a folder on a local disk and outside the dataset, or leave it out", dir, mount.Type, mount.Point))
	}
	if dataset := datasetAround(dir, datasets, mounts); dataset != "" {
		warnings = append(warnings, fmt.Sprintf("the cache directory %s seems to be inside the dataset %s, where a loader such as ImageFolder takes it for a class or for data; "+
			"give --cache-dir a folder outside it, and remove what GoFetch has made there", dir, dataset))
	}
	return warnings
}

// resolved takes the links out of a path that need not exist, unless it is plainly on a remote mount.
func resolved(path string, mounts host.Mounts) string {
	path, err := filepath.Abs(path)
	if err != nil || mounts.Holding(path).Kind() == host.Remote {
		return path
	}
	existing := host.NearestExisting(path)
	target, err := filepath.EvalSymlinks(existing)
	if err != nil {
		return path
	}
	return filepath.Join(target, path[len(existing):])
}

// datasetAround returns the dataset that holds the cache directory: one of those named, or a folder of classes.
func datasetAround(dir string, named []string, mounts host.Mounts) string {
	for _, name := range named[:min(len(named), namesTried)] {
		if name == "" {
			continue
		}
		if dataset := resolved(name, mounts); dataset != "/" && host.Within(dir, dataset) {
			return dataset
		}
	}
	ours := filepath.Join(dir, disk.Folder)
	for range levelsSearched + 1 {
		parent := filepath.Dir(ours)
		if mounts.Holding(parent).Kind() != host.Remote && holdsClasses(parent, filepath.Base(ours), mounts) {
			return parent
		}
		ours = parent
	}
	return ""
}

// holdsClasses reports whether a folder, less one entry, is laid out as ImageFolder expects: two or
// more folders of samples, and no code.
func holdsClasses(folder, except string, mounts host.Mounts) bool {
	classes := 0
	for _, entry := range firstEntries(folder) {
		path := filepath.Join(folder, entry.Name())
		switch {
		case entry.Name() == except || hidden(entry):
		case filepath.Ext(path) == ".py":
			return false
		case !entry.IsDir():
		case mounts.Holding(path) != mounts.Holding(folder) || !holdsSamples(path):
			return false
		default:
			classes++
		}
	}
	return classes >= 2
}

func holdsSamples(folder string) bool {
	entries := slices.DeleteFunc(firstEntries(folder), hidden)
	samples := 0
	for _, entry := range entries {
		if sampleName.MatchString(entry.Name()) {
			samples++
		}
	}
	return 2*samples > len(entries)
}

func hidden(entry fs.DirEntry) bool { return strings.HasPrefix(entry.Name(), ".") }

// firstEntries returns none for a folder that cannot be read.
func firstEntries(folder string) []fs.DirEntry {
	file, err := os.Open(folder + "/")
	if err != nil {
		return nil
	}
	defer file.Close()
	entries, _ := file.ReadDir(entriesSampled)
	return entries
}

// foldersNamedBy returns the words of a job's command that may be its datasets: all but outputs, and
// the working directory and the folders above it.
func foldersNamedBy(command []string) (paths []string) {
	here, _ := os.Getwd() // without one, no relative path leads anywhere
	for i := 1; i < len(command); i++ {
		flag, value, joined := strings.Cut(command[i], "=")
		if !joined {
			flag, value = command[i-1], command[i]
		}
		isOutput := (joined || strings.HasPrefix(flag, "-")) && outputFlag.MatchString(flag)
		if path, err := filepath.Abs(value); err == nil && !isOutput && path != "/" && !host.Within(here, path) {
			paths = append(paths, path)
		}
	}
	return paths
}
