package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
)

func runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Start a job and trace its whole process tree",
		Long: `Start a job and trace it from its first call. The job keeps its streams, descriptors, limits,
signals and exit code. Under sudo it runs as the invoking user, who also owns the trace.
It needs no privilege: a preloaded library samples the heap, and records the calls of RDMA and CUDA.
With privilege, probes record those calls instead.`,
		Example: `  mrtrace run -o job.mrt -- mpirun -np 4 ./solver   # on one node
  srun mrtrace run -o traces/ -- ./solver           # a tracer for each rank`,
		Args: needs("the command to run"),
	}
	command.Flags().SetInterspersed(false)
	flags := addCaptureFlags(command, "./")
	failOn := addFailOn(command)
	command.Flags().BoolVar(&flags.noHold, "no-hold", false,
		"never have the job wait for probes, and use no ptrace; its first calls may go unseen")
	command.Flags().BoolVar(&flags.noPreload, "no-preload", false,
		"don't load mrtrace's library into the job")
	command.Flags().BoolVar(&flags.onlyLibrary, "no-probes", false,
		"place no probes, and have the preloaded library record all calls, as it does without privilege")
	for _, other := range []string{"require-probes", "no-preload", "sample", "heap", "heap-after"} {
		command.MarkFlagsMutuallyExclusive("no-probes", other)
	}
	command.RunE = action(launch.ExitOwnFailure, func(args []string) error {
		return withLaunchCode(run(args, flags, failOn))
	})
	return command
}

func run(args []string, flags *captureFlags, failOn *failOn) error {
	launcher, isLauncher := jobenv.ParseCommand(args, os.Environ())
	if isLauncher {
		flags.launch.Launcher = launcher.Launcher
		flags.launch.Ranks = int64(launcher.Ranks)
	}
	user := launch.InvokingUser()
	job, err := launch.Prepare(args, user)
	if err != nil {
		return err
	}
	if flags.wantsLibrary() {
		flags.library = library{job: job, user: user}
	}
	defer flags.library.remove()
	// The terminal is the job's, so there is only a line now and then.
	var progress func(record.Progress)
	if isTerminal(os.Stderr) && isFirstTracer() {
		progress = (&captureProgress{status: statusLine{every: time.Minute}}).update
	}
	session, err := flags.start(nil, progress)
	if err != nil {
		job.Abandon()
		return err
	}
	if launcher.StartsElsewhere() {
		warn(fmt.Sprintf("%s has a daemon start the ranks, so this tracer will see none; "+
			"put `mrtrace run` after %[1]s and its options", launcher.Launcher))
	}

	code, summary, err := session.Run(job)
	if err != nil {
		flags.file.Discard()
		return err
	}
	debug.SetGCPercent(400) // the job has given its memory back
	report := flags.conclude(summary, func(report *analyzer.Report) {
		if isLauncher {
			suggestForAllRanks(report, args, launcher)
		}
	})
	if job.WasInterrupted() {
		return &exit{code: code, instead: launch.DieOfInterrupt}
	}
	if code != 0 {
		return &exit{code: code}
	}
	return failOn.check(report)
}

// withLaunchCode gives a command that could not be started the exit code that a shell would.
func withLaunchCode(err error) error {
	if failure, ok := errors.AsType[*launch.Failure](err); ok {
		return &exit{code: failure.Code, err: err}
	}
	return err
}
