package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
)

func attachCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "attach [flags] (-p PID... | --job ID | --name REGEX | --cgroup PATH | --all)",
		Short: "Trace running processes and their descendants",
		Long: `Trace running processes until they are gone, the duration is over, or SIGINT or SIGTERM arrives.
They are never stopped or held. With any selector but -p, processes that match later are picked up.`,
		Example: `  sudo mrtrace attach --name solver --duration 1m
  srun --overlap --jobid=8812 -N 16 --ntasks-per-node=1 mrtrace attach --job 8812 -o traces/`,
	}
	a := addAttachFlags(command, "./")
	command.RunE = action(exitError, func([]string) error {
		status := statusLine{every: time.Minute, inPlace: isTerminal(os.Stderr)}
		progress := &captureProgress{status: status, verdicts: a.captureFlags}
		sayHowToStop := func(context.CancelFunc) {
			if a.duration == 0 && isFirstTracer() {
				say("tracing; press Ctrl-C to stop")
			}
		}
		return a.attach(attachView{open: sayHowToStop, update: progress.update, close: progress.stop})
	})
	return command
}

// attachFlags are those that attach and top share.
type attachFlags struct {
	*captureFlags
	selector             *selector.Selector
	failOn               *failOn
	duration, wait       offset
	readyFile, ownerName string
}

// attachView is what the user sees while mrtrace is attached.
type attachView struct {
	open   func(stop context.CancelFunc) // when the probes are live
	update func(record.Progress)
	close  func() // before the verdict, even if it was never opened
}

func addAttachFlags(command *cobra.Command, defaultOutput string) *attachFlags {
	a := &attachFlags{
		selector:     addSelector(command, true),
		captureFlags: addCaptureFlags(command, defaultOutput),
		failOn:       addFailOn(command),
	}
	flags := command.Flags()
	flags.Var(&a.duration, "duration", "stop this long after the probes are live, such as 30s or 5m")
	flags.Var(&a.wait, "wait", "go on for this long while no process matches, at the start or between a job's steps")
	flags.StringVar(&a.readyFile, "ready-file", "", "create this `file` once the probes are live")
	flags.StringVar(&a.ownerName, "owner", "",
		"as root, trace only this `user`'s processes, and write the trace with only that user's rights")
	return a
}

func (a *attachFlags) attach(view attachView) error {
	interrupted, stopListening := signal.NotifyContext(context.Background(), stopSignals()...)
	defer stopListening()
	ctx, stop := context.WithCancel(interrupted)
	defer stop()

	targets, err := a.targets()
	if err != nil {
		return err
	}
	session, err := a.start(targets, view.update)
	if err != nil {
		return err
	}
	ready := func() error {
		if err := a.createReadyFile(); err != nil {
			return err
		}
		if a.duration > 0 {
			time.AfterFunc(time.Duration(a.duration), stop)
		}
		view.open(stop)
		return nil
	}
	attachment := &selector.Attachment{Selector: a.selector, Wait: time.Duration(a.wait), Ready: ready}
	summary, err := session.Attach(ctx, attachment)
	view.close()
	if summary == nil {
		a.file.Discard()
		return err
	}
	report := a.conclude(summary, func(report *analyzer.Report) {
		if a.selector.Job != "" && a.owner == nil && !isOneOfMany() {
			suggestForAllNodes(report, a.selector.Job)
		}
	})
	return cmp.Or(err, a.failOn.check(report))
}

// stopSignals leaves out SIGHUP under nohup.
func stopSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

// targets checks the selector, and returns the pids that it finds now. Without an error, that is never nil.
func (a *attachFlags) targets() ([]int, error) {
	if err := a.lookUpOwner(); err != nil {
		return nil, err
	}
	a.selector.Owner = a.ownerID()
	if err := a.selector.Check(); err != nil {
		return nil, err
	}
	found, err := a.selector.Find(func(proc.Identity) bool { return false })
	if err != nil {
		return nil, err
	}
	canWait := a.wait != 0 && a.selector.IsOpen()
	if len(found) == 0 && !canWait {
		return nil, a.selector.NothingFound()
	}
	pids := []int{}
	for _, p := range found {
		pids = append(pids, p.PID)
	}
	return pids, nil
}

func (a *attachFlags) lookUpOwner() (err error) {
	if a.ownerName == "" {
		return nil
	}
	if !privilege.IsRoot() {
		return errors.New("only root can use --owner")
	}
	a.owner, err = launch.LookupUser(a.ownerName)
	return err
}

func (a *attachFlags) createReadyFile() error {
	if a.readyFile == "" {
		return nil
	}
	file, err := outfile.Create(a.readyFile, "ready", fileOptions(true))
	if err == nil {
		err = file.Close()
	}
	if err != nil {
		return fmt.Errorf("can't create the ready file %s; choose a writable place with --ready-file", a.readyFile)
	}
	return nil
}
