package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/report"
)

// reportFormat is a value of report's --format.
type reportFormat struct {
	name          string
	fileName      string // for when -o is a folder
	write         func(io.Writer, *analyzer.Report) error
	needsCurves   bool
	showsWarnings bool // to someone who reads standard output
}

// reportFormats has the default first.
var reportFormats = []reportFormat{
	{name: "text", fileName: "report.txt", write: report.Text, showsWarnings: true},
	{name: "json", fileName: "report.json", write: report.JSON},
	{name: "html", fileName: "report.html", write: report.HTML, needsCurves: true},
}

type reportFlags struct {
	format   choice
	base     []string
	output   *outputFlags
	failOn   *failOn
	analysis *analysisFlags
}

func reportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "report [flags] TRACE|DIR...",
		Short: "Say what leaks in some traces; needs no privilege",
		Args:  needs("a trace or a folder of traces"),
	}
	f := &reportFlags{
		format:   choice{value: reportFormats[0].name},
		output:   addOutputFlags(command, standardOutput),
		failOn:   addFailOn(command),
		analysis: addAnalysisFlags(command),
	}
	for _, format := range reportFormats {
		f.format.allowed = append(f.format.allowed, format.name)
	}
	command.Flags().Var(&f.format, "format", "the report's format")
	command.Flags().StringArrayVar(&f.base, "base", nil,
		"report only what this earlier `trace`, or folder of traces, did not have")
	command.RunE = action(exitError, f.run)
	return command
}

func (f *reportFlags) run(paths []string) error {
	format := reportFormats[slices.Index(f.format.allowed, f.format.value)]
	options, err := f.analysis.options()
	if err != nil {
		return err
	}
	options.WithoutSites = true
	options.Base, err = f.analyzeBase(options)
	if err != nil {
		return fmt.Errorf("--base: %w", err)
	}
	options.Curves = format.needsCurves
	r, err := analyze(paths, options)
	if err != nil {
		return err
	}

	write := func(w io.Writer) error { return format.write(w, r) }
	if _, err := f.output.write(format.fileName, slices.Concat(paths, f.base), write); err != nil {
		return err
	}
	if !format.showsWarnings || f.output.path != standardOutput {
		repeatWarnings(r.Warnings)
	}
	return f.failOn.check(r)
}

// analyzeBase returns nil without --base.
func (f *reportFlags) analyzeBase(options analyzer.Options) (*analyzer.Report, error) {
	if len(f.base) == 0 {
		return nil, nil
	}
	base, err := analyze(f.base, options)
	if err != nil {
		return nil, err
	}
	for _, warning := range base.Warnings[:min(len(base.Warnings), maxRepeatedWarnings)] {
		warn("in the base, " + warning)
	}
	return base, nil
}
