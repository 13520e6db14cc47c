// Slowfs mounts a folder with the delays of remote storage. It is a development tool, and not part of the wheel.
//
//	slowfs [flags] SOURCE MOUNTPOINT
//
// It prints "ready" once mounted, and unmounts on SIGTERM, SIGINT or SIGHUP and when its parent dies.
// The exit status is 3 where FUSE is unavailable.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"gofetch/internal/bench/slowfs"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnavailable = 3
)

func main() {
	var options slowfs.Options
	flag.DurationVar(&options.Delays.Lookup, "lookup", 0, "delay of each lookup of a name")
	flag.DurationVar(&options.Delays.Open, "open", 0, "delay of each open")
	flag.DurationVar(&options.Delays.Read, "read", 0, "delay of each read request")
	flag.Float64Var(&options.Delays.MBps, "mbps", 0, "megabytes a second for all reads together (0 is no limit)")
	flag.BoolVar(&options.Forget, "forget", false, "drop a file's cached pages at each open")
	var streaming slowfs.Streaming
	stream := flag.Bool("stream", false, "keep one stream for each handle, as bucket mounts do; -read is then paid for each stream")
	flag.Float64Var(&streaming.MBps, "stream-mbps", 0, "megabytes a second for one stream (0 is no limit)")
	flag.Int64Var(&streaming.InFlight, "in-flight", slowfs.UsualInFlight, "`bytes` that are lost when a stream is abandoned")
	flag.BoolVar(&options.NoCtime, "no-ctime", false, "give a file's modification time as its change time")
	flag.DurationVar(&options.TTL, "ttl", time.Minute, "how long the kernel remembers names and attributes")
	flag.BoolVar(&options.AllowOther, "allow-other", false, "let other users in")
	control := flag.Bool("control", false, "answer JSON requests from standard input, and unmount when it ends")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: slowfs [flags] SOURCE MOUNTPOINT")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() != 2 {
		flag.Usage()
		os.Exit(exitUsage)
	}

	if *stream {
		options.Streaming = &streaming
	}
	if err := serve(flag.Arg(0), flag.Arg(1), options, *control); err != nil {
		fmt.Fprintln(os.Stderr, "slowfs:", err)
		if errors.Is(err, slowfs.ErrUnavailable) {
			os.Exit(exitUnavailable)
		}
		os.Exit(exitFailed)
	}
}

func serve(source, mountpoint string, options slowfs.Options, control bool) error {
	// SIGPIPE is among them so that a reader who has gone cannot end us with the mount still in place.
	ctx, stop := signal.NotifyContext(context.Background(),
		syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	orphaned := watchParent()

	mount, err := slowfs.Mount(source, mountpoint, options)
	if err != nil {
		return err
	}
	fmt.Println("ready")

	unmounted := make(chan struct{})
	go func() {
		mount.Wait()
		close(unmounted)
	}()
	controlEnded := make(chan error, 1)
	if control {
		go func() { controlEnded <- mount.Control(os.Stdin, os.Stdout) }()
	}

	select {
	case <-unmounted:
		return nil
	case err = <-controlEnded:
	case <-orphaned:
	case <-ctx.Done():
	}
	return errors.Join(err, mount.Close())
}

// watchParent returns a channel that closes when the parent process dies. It polls, because the kernel's own
// parent-death signal fires as soon as the thread that started us ends.
func watchParent() <-chan struct{} {
	parent, died := os.Getppid(), make(chan struct{})
	go func() {
		for os.Getppid() == parent {
			time.Sleep(200 * time.Millisecond)
		}
		close(died)
	}()
	return died
}
