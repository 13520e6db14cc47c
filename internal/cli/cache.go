package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
	"gofetch/internal/host"
	"gofetch/internal/profile"
	"gofetch/internal/source/s3"
	"gofetch/internal/warm"
)

func cacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List, verify or clear the cache directory",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		visiting(&cobra.Command{
			Use: "ls", Short: "List the cached datasets", Args: cobra.NoArgs,
			Example: "  gofetch cache ls\n  gofetch cache ls --cache-dir /nvme/cache --json",
		}, []disk.Listing{}, listCache),
		visiting(&cobra.Command{
			Use: "profiles", Short: "List the commands whose start has been recorded", Args: cobra.NoArgs,
			Example: "  gofetch cache profiles",
		}, []profile.Listing{}, listProfiles),
		visiting(&cobra.Command{
			Use: "verify", Short: "Check every copy, and remove the damaged ones", Args: cobra.NoArgs,
			Long:    "Check every copy against its checksum, and remove the damaged ones.\n\nThe exit status is 1 if any damage was found.",
			Example: "  gofetch cache verify",
		}, disk.Verified{}, verifyCache),
		visiting(&cobra.Command{
			Use: "clear [DATASET]", Short: "Remove all copies, or those of one dataset", Args: cobra.MaximumNArgs(1),
			Long:    "Remove all copies, or those of the datasets at or below a path, pinned or not, with their decoded samples. With no path, the profiles of commands go too.\n\nCopies that running jobs are about to read are spared.",
			Example: "  gofetch cache clear\n  gofetch cache clear /mnt/nfs/imagenet",
		}, disk.Cleared{}, clearCache),
		visiting(&cobra.Command{
			Use: "unpin [DATASET]", Short: "Let pinned copies be evicted again", Args: cobra.MaximumNArgs(1),
			Example: "  gofetch cache unpin /mnt/nfs/imagenet/val",
		}, unpinned{}, unpinCache),
	)
	return cmd
}

// visit is one command's look at a cache that exists.
type visit struct {
	*cobra.Command
	ctx       context.Context
	store     *disk.Store
	selection disk.Selection
	asJSON    bool
}

func (v visit) say(format string, values ...any) {
	if !v.asJSON {
		v.PrintErrln("gofetch:", escape.Text(fmt.Sprintf(format, values...)))
	}
}

// visiting gives a command its flags, and runs it on the cache. Where there is none, the result is `none`.
func visiting[T any](cmd *cobra.Command, none T, work func(visit) (T, error)) *cobra.Command {
	settings := config.Flags(cmd.Flags(), "cache-dir")
	asJSON := cmd.Flags().Bool("json", false, "print the result as JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		chosen, err := settings()
		if err == nil && chosen.CacheDir == "" {
			chosen.CacheDir, err = host.DefaultCacheDir()
		}
		v := visit{Command: cmd, asJSON: *asJSON}
		if err == nil && len(args) > 0 {
			v.selection, err = spellings(args[0], chosen)
		}
		if err != nil {
			return err
		}
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		v.ctx = ctx
		result := none
		if v.store, err = disk.Open(chosen.CacheDir, disk.Options{Visitor: true}); err == nil {
			defer v.store.Close()
			result, err = work(v)
		} else if errors.Is(err, disk.ErrNoCache) {
			v.say("there is no cache in %s", chosen.CacheDir)
			err = nil
		} else {
			err = fmt.Errorf("cannot use the cache directory: %w", err)
		}
		if by, ok := errors.AsType[interrupted](context.Cause(ctx)); ok {
			cmd.PrintErrln("gofetch: interrupted")
			return by.status()
		}
		if err != nil && !errors.As(err, new(exitStatus)) {
			return err
		}
		if *asJSON {
			return errors.Join(printJSON(cmd.OutOrStdout(), result), err)
		}
		return err
	}
	return cmd
}

// spellings returns the names that the cache may have for a dataset, which need not exist any more.
func spellings(name string, settings config.Settings) (disk.Selection, error) {
	if name == disk.Unplanned || name == disk.Overflow {
		return disk.Selection{name}, nil
	}
	if config.IsS3(name) {
		u, err := config.ParseS3(name)
		return disk.Selection{strings.TrimSuffix(u.String(), "/")}, err
	}
	var path config.Path
	if err := path.Set(name); err != nil {
		return nil, err
	}
	if here, err := os.Getwd(); err == nil && !filepath.IsAbs(name) {
		name = here + "/" + name
	}
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil {
		resolved = string(path)
	}
	selection := disk.Selection{resolved}
	if u, mapped := s3.NewFolders(settings, func(string) {}).URL(resolved); mapped {
		selection = append(selection, strings.TrimSuffix(u.String(), "/"))
	}
	return selection, nil
}

func amount(a disk.Amount) string {
	return fmt.Sprintf("%s (%s)", warm.Files(a.Files), report.Bytes(a.Bytes))
}

func listCache(v visit) ([]disk.Listing, error) {
	list, err := v.store.List()
	if err != nil || v.asJSON {
		return list, err
	}
	var all disk.Amount
	table := tabwriter.NewWriter(v.OutOrStdout(), 0, 0, 2, ' ', 0)
	for i, set := range list {
		if i == 0 {
			fmt.Fprintln(table, "FILES\tSIZE\tPINNED\tLAST USE\tDATASET")
		}
		pinned, used := "-", humanize.Time(set.LastUsed)
		if set.Pinned > 0 {
			pinned = report.Bytes(set.Pinned)
		}
		if set.InUse {
			used = "in use"
		}
		if set.Samples != "" {
			set.Root += " (" + set.Samples + " samples)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", humanize.Comma(set.Files), report.Bytes(set.Bytes), pinned, used, escape.Text(set.Root))
		all.Files, all.Bytes = all.Files+set.Files, all.Bytes+set.Bytes
	}
	err = table.Flush()
	v.say("%s in %s", amount(all), filepath.Dir(v.store.Root()))
	return list, err
}

func verifyCache(v visit) (disk.Verified, error) {
	found, err := v.store.Verify(v.ctx)
	if err != nil {
		return found, err
	}
	if found.IndexRepaired {
		v.say("the index was damaged, and has been rebuilt")
	}
	if found.Orphans > 0 {
		v.say("removed %s that the index did not name", warm.Files(found.Orphans))
	}
	if found.Damaged.Files > 0 {
		v.say("checked %s, and removed %s that had been damaged; they are fetched again when needed", amount(found.Checked), amount(found.Damaged))
	} else {
		v.say("checked %s, and found no damaged copy", amount(found.Checked))
	}
	if found.Damaged.Files > 0 || found.IndexRepaired {
		return found, exitStatus(1)
	}
	return found, nil
}

func clearCache(v visit) (disk.Cleared, error) {
	cleared, err := v.store.Clear(v.ctx, v.selection)
	if err == nil && len(v.selection) == 0 {
		err = profile.Clear(v.store.Root())
	}
	if err == nil {
		v.say("removed %s", amount(cleared.Removed))
	}
	if cleared.Spared.Files > 0 {
		v.say("spared %s that running jobs are using", amount(cleared.Spared))
	}
	return cleared, err
}

type unpinned struct {
	Unpinned disk.Amount `json:"unpinned"`
}

func unpinCache(v visit) (unpinned, error) {
	freed, err := v.store.Unpin(v.ctx, v.selection)
	if err == nil {
		v.say("unpinned %s", amount(freed))
	}
	return unpinned{freed}, err
}
