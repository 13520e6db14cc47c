package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"gofetch/internal/trace"
)

// hottestFlag lets `gofetch warm` take its files from traces. The function that it returns gives
// none unless the command line asks, since a config file names the traces for other commands.
func hottestFlag(cmd *cobra.Command) func(traces string) ([]string, error) {
	flags := cmd.Flags()
	flags.Lookup("traces").Usage = "warm the files that the runs in this database opened"
	hottest := flags.String("hottest", "100%", "of those, only the most often opened: a `count` such as 5000, or a share such as 20%")
	return func(traces string) ([]string, error) {
		if !flags.Changed("traces") && !flags.Changed("hottest") {
			return nil, nil
		} else if traces == "" {
			return nil, errors.New("--hottest needs traces; name them with --traces")
		}
		count, err := strconv.Atoi(*hottest)
		var part share
		if err != nil {
			part, err = parseShare("--hottest", *hottest)
		}
		if err != nil || count < 0 {
			return nil, fmt.Errorf("--hottest takes a count such as 5000 or a share such as 20%%, not %q", *hottest)
		}
		db, err := trace.OpenDB(cmd.Context(), traces)
		if err != nil {
			return nil, err
		}
		defer db.Close()
		paths, err := db.Hottest(cmd.Context())
		if err != nil {
			return nil, err
		}
		if part != (share{}) {
			count = max(part.of(len(paths)), part.Sign()) // any share above 0 takes a file, as with --share
		}
		// Jobs also open folders, and temporary files that are gone by now.
		if paths = regularFiles(paths[:min(count, len(paths))]); len(paths) == 0 {
			return nil, fmt.Errorf("none of the %d hottest files in %s is there to warm", count, traces)
		}
		return paths, nil
	}
}

func regularFiles(paths []string) []string {
	var group errgroup.Group
	group.SetLimit(64)
	for i, path := range paths {
		group.Go(func() error {
			if info, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
				paths[i] = ""
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}
