package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/capture"
	"github.com/mrtrace/mrtrace/internal/launch"
	"github.com/mrtrace/mrtrace/internal/outfile"
	"github.com/mrtrace/mrtrace/internal/target"
)

func attachCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "attach [flags] -p PID...",
		Short: "Trace running processes and their descendants",
		Long: `Trace running processes until they are gone, the duration is over, or SIGINT or SIGTERM arrives.
They are never stopped or held.`,
	}
	flags, failOn := addCaptureFlags(command), addFailOn(command)
	var pids []int
	selected := command.Flags().StringSliceP("pid", "p", nil, "the `pids` to trace")
	duration := command.Flags().Duration("duration", 0, "stop this long after the probes are live, such as 30s or 5m")
	readyFile := command.Flags().String("ready-file", "", "create this `file` once the probes are live")

	command.Args = func(_ *cobra.Command, args []string) error {
		if len(*selected) == 0 {
			return errors.New("give the processes to trace with -p PID")
		} else if *duration < 0 {
			return errors.New("--duration can't be negative")
		}
		for _, arg := range append(*selected, args...) { // as in -p $(pgrep solver)
			pid, err := strconv.Atoi(strings.TrimSpace(arg))
			if err != nil {
				return fmt.Errorf("%q is not a pid", arg)
			}
			pids = append(pids, pid)
		}
		return nil
	}
	command.RunE = action(exitError, func([]string) error { return attach(pids, flags, failOn, *duration, *readyFile) })
	return command
}

func attach(pids []int, flags *captureFlags, failOn *failOn, duration time.Duration, readyFile string) (err error) {
	stopSignals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		stopSignals = append(stopSignals, syscall.SIGHUP)
	}
	interrupted, stopListening := signal.NotifyContext(context.Background(), stopSignals...)
	defer stopListening()
	ctx, stop := context.WithCancel(interrupted)
	defer stop()

	for i, pid := range pids {
		if pids[i], err = target.Select(pid); err != nil {
			return err
		}
	}
	user := launch.InvokingUser()
	options, err := flags.createTrace(user)
	if err != nil {
		return err
	}
	options.Progress = (&provisional{flags.analysis, map[string]bool{}}).update
	summary, err := capture.Attach(ctx, pids, options, func() error {
		if readyFile != "" {
			file, err := outfile.Create(readyFile, "ready", fileOptions(true, user))
			if err != nil || file.Close() != nil {
				return fmt.Errorf("can't create the ready file %s; choose a writable place with --ready-file", readyFile)
			}
		}
		if duration > 0 {
			time.AfterFunc(duration, stop)
		} else {
			say("tracing; press Ctrl-C to stop")
		}
		return nil
	})
	if summary == nil {
		options.Output.Discard()
		return err
	}
	return cmp.Or(err, failOn.check(flags.conclude(summary, options.Output)))
}
