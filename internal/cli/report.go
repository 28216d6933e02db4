package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/report"
)

func reportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "report [flags] TRACE|DIR...",
		Short: "Say what leaks in some traces; needs no privilege",
		Args:  needs("a trace or a folder of traces"),
	}
	format := &choice{value: "text", allowed: []string{"text", "json", "html"}}
	command.Flags().Var(format, "format", "the report's format")
	output := command.Flags().StringP("output", "o", "-", "write to this `file`; - is standard output")
	force := command.Flags().Bool("force", false, "overwrite the file if it exists")
	failOn, analysis := addFailOn(command), addAnalysisFlags(command)
	base := command.Flags().StringArray("base", nil, "report only what this earlier `trace`, or folder of traces, did not have")

	command.RunE = action(exitError, func(paths []string) error {
		options, err := analysis.options()
		if err != nil {
			return err
		}
		if len(*base) > 0 {
			if options.Base, err = analyze(*base, options); err != nil {
				return fmt.Errorf("--base: %w", err)
			}
			for _, warning := range options.Base.Warnings[:min(len(options.Base.Warnings), mostRepeatedWarnings)] {
				warn("in the base, " + warning)
			}
		}
		options.Curves = format.value == "html"
		r, err := analyze(paths, options)
		if err != nil {
			return err
		}
		write := map[string]func(io.Writer, *analyzer.Report) error{"text": report.Text, "json": report.JSON, "html": report.HTML}[format.value]
		name := "report." + strings.Replace(format.value, "text", "txt", 1)
		if _, err := writeOutput(*output, name, *force, slices.Concat(paths, *base), func(w io.Writer) error { return write(w, r) }); err != nil {
			return err
		}
		if format.value != "text" || *output != "-" {
			repeatWarnings(r)
		}
		return failOn.check(r)
	})
	return command
}
