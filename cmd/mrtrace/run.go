package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/capture"
	"github.com/mrtrace/mrtrace/internal/launch"
)

func runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Start a job and trace its whole process tree",
		Long: `Start a job and trace it from its first call. The job keeps its streams, descriptors, limits,
signals and exit code. Under sudo it runs as the invoking user, who also owns the trace.`,
		Args: needs("the command to run"),
	}
	command.Flags().SetInterspersed(false)
	flags, failOn := addCaptureFlags(command), addFailOn(command)
	noHold := command.Flags().Bool("no-hold", false, "keep the job free of ptrace, so that a debugger can attach; its first calls may go unseen")

	command.RunE = action(launch.ExitOwnFailure, func(args []string) error {
		user := launch.InvokingUser()
		job, err := launch.Prepare(args, user)
		if err != nil {
			return withLaunchCode(err)
		}
		options, err := flags.createTrace(user)
		if err != nil {
			job.Abandon()
			return err
		}
		code, summary, err := capture.Run(job, options, *noHold)
		if err != nil {
			options.Output.Discard()
			return withLaunchCode(err)
		}
		report := flags.conclude(summary, options.Output)
		if code != 0 {
			return &exit{code: code}
		}
		return failOn.check(report)
	})
	return command
}

func withLaunchCode(err error) error {
	if failure, ok := errors.AsType[*launch.Failure](err); ok {
		return &exit{failure.Code, err}
	}
	return err
}
