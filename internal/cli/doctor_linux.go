package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/cli/doctor"
	"github.com/mrtrace/mrtrace/internal/report"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say whether this machine can be traced, and how to fix it",
		Long: "Check the kernel, privileges, devices, libraries and limits, and trace a small job. " +
			"It exits with 1 if probes don't work.",
		Args: cobra.NoArgs,
		RunE: action(exitError, runDoctor),
	}
}

func runDoctor([]string) error {
	const layout = "%-4s  %-11s  %s\n"
	_, whyNoFaults := faultSource(nil)
	checks := doctor.Examine(checkKernel, whyNoFaults)
	for _, c := range checks {
		fmt.Printf(layout, c.Result, c.Topic, report.Printable(c.Finding))
		if c.Fix != "" {
			fmt.Printf(layout, "", "", "fix: "+report.Printable(c.Fix))
		}
	}
	if slices.ContainsFunc(checks, func(c doctor.Check) bool { return c.Result == doctor.Fail }) {
		return &exit{code: exitError}
	}
	return nil
}
