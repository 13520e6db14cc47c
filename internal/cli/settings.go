package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/host"
	"gofetch/internal/source/shared"
)

// A doubtful --cache-size is refused if the cache holds more than evictionFactor times as much.
const evictionFactor = 10

// checkedSettings adds the named settings to a command, or all. The function that it returns reads
// them, fits them to this machine, warns of likely mistakes, and refuses those whose fault an engine
// would only meet once the job is running. It takes the paths that may be the command's datasets.
func checkedSettings(cmd *cobra.Command, names ...string) func(datasets ...string) (config.Settings, error) {
	reader := config.NewReader(cmd.Flags(), names...)
	return func(datasets ...string) (config.Settings, error) {
		chosen, err := reader.Settings()
		if err != nil {
			return chosen, err
		}
		for _, doubt := range reader.Doubts() {
			if doubt.Useless {
				return chosen, errors.New(doubt.Message)
			}
			// Only an engine evicts down to its budget at once.
			if doubt.Flag == "cache-size" && (cmd.Name() == "run" || cmd.Name() == "daemon") {
				if held := bytesCached(chosen.CacheDir); held > evictionFactor*int64(chosen.CacheSize) {
					return chosen, fmt.Errorf("the %s in the cache would be evicted: %s", report.Bytes(held), doubt.Message)
				}
			}
			warn(cmd, doubt.Message)
		}
		resolveShares(&chosen)
		chosen.Exclude = chosen.Exclude.WithLinksResolved()
		if chosen.CacheDir != "" && chosen.CacheSize != 0 {
			warn(cmd, cacheDirWarnings(chosen.CacheDir, slices.Concat(chosen.Data, datasets), host.ReadMounts())...)
		}
		if cmd.Flags().Lookup("shared") == nil {
			return chosen, nil
		}
		return chosen, shared.Check(chosen)
	}
}

// resolveShares turns percentages into bytes. Where the cache's disk cannot be measured, its size
// stays automatic, and the engine says what is wrong with the directory.
func resolveShares(s *config.Settings) {
	if s.MemoryShare > 0 {
		s.MemorySize = config.Size(s.MemoryShare * float64(host.NewGauge().Spare()))
	}
	if s.CacheShare == 0 {
		return
	}
	dir := cacheDirOrDefault(s.CacheDir)
	if dir == "" {
		return
	}
	space, err := host.FreeSpace(host.NearestExisting(dir))
	if err != nil {
		return
	}
	// Copies count as free, or the budget would shrink from run to run.
	held := bytesCached(dir)
	room := space.Bytes + held
	if space.InMemory {
		room = min(room, (host.NewGauge().Spare()+held)/2)
	}
	s.CacheSize = config.Size(s.CacheShare * float64(room))
}

// cacheDirOrDefault returns "" if there is neither.
func cacheDirOrDefault(dir string) string {
	if dir == "" {
		dir, _ = host.DefaultCacheDir()
	}
	return dir
}

// bytesCached is 0 for a cache that does not exist or cannot be opened.
func bytesCached(dir string) int64 {
	if dir = cacheDirOrDefault(dir); dir == "" {
		return 0
	}
	store, err := disk.Open(dir, disk.Options{Visitor: true})
	if err != nil {
		return 0
	}
	defer store.Close()
	return store.Usage().Bytes
}
