package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/report"
)

// reportFormat is a value of report's --format.
type reportFormat struct {
	name string
	// extensions are those of the files that imply it. The first is for when -o is a folder.
	extensions []string
	write      func(io.Writer, *analyzer.Report) error // nil for text, which has options
	options    analyzer.Options
}

// reportFormats has the default first.
var reportFormats = []reportFormat{
	{name: "text", extensions: []string{".txt"}, options: analyzer.Options{Curves: true, WithoutSites: true}},
	{name: "json", extensions: []string{".json"}, write: report.JSON, options: analyzer.Options{WithoutSites: true}},
	{name: "html", extensions: []string{".html", ".htm"}, write: report.HTML, options: analyzer.Options{Curves: true}},
}

type reportFlags struct {
	format   choice
	full     bool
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
	command.Flags().Var(&f.format, "format", "the report's format, which the extension of -o implies")
	command.Flags().BoolVar(&f.full, "full", false, "unfold the text report's frames and totals")
	command.Flags().StringArrayVar(&f.base, "base", nil,
		"report only what this earlier `trace`, or folder of traces, did not have")
	command.RunE = action(exitError, func(paths []string) error {
		if !command.Flags().Changed("format") {
			f.format.value = formatOf(f.output.path)
		}
		return f.run(paths)
	})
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
	options.Curves = format.options.Curves
	options.WithoutSites = format.options.WithoutSites
	r, err := analyze(paths, options)
	if err != nil {
		return err
	}

	write := format.write
	if write == nil {
		write = f.textOptions().Write
	}
	writeReport := func(w io.Writer) error { return write(w, r) }
	if _, err := f.output.write("report"+format.extensions[0], slices.Concat(paths, f.base), writeReport); err != nil {
		return err
	}
	repeatWarnings(r.Warnings)
	return f.failOn.check(r)
}

// formatOf returns the name of the format that a path implies, or else the default's.
func formatOf(path string) string {
	extension := strings.ToLower(filepath.Ext(path))
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		extension = ""
	}
	i := slices.IndexFunc(reportFormats, func(f reportFormat) bool { return slices.Contains(f.extensions, extension) })
	return reportFormats[max(i, 0)].name
}

func (f *reportFlags) textOptions() report.TextOptions {
	isPrinted := f.output.path == standardOutput
	return report.TextOptions{
		Style:           styleFor(isPrinted && isTerminal(os.Stdout)),
		Full:            f.full,
		WithoutWarnings: isPrinted && areOneFile(os.Stdout, os.Stderr),
	}
}

func areOneFile(a, b *os.File) bool {
	first, errA := a.Stat()
	second, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(first, second)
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
