package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
)

// failOn is the --fail-on flag.
type failOn struct{ choice }

func addFailOn(command *cobra.Command) *failOn {
	verdicts := []string{string(analyzer.Leak), string(analyzer.Hazard), string(analyzer.Undecided)}
	f := &failOn{choice{allowed: verdicts}}
	command.Flags().Var(f, "fail-on", "exit with 3 at this verdict or a graver one")
	return f
}

// check returns an [exit] if the verdict is grave enough. A nil report passes.
func (f *failOn) check(r *analyzer.Report) error {
	if f.value != "" && r != nil && r.Verdict.AtLeast(analyzer.Verdict(f.value)) {
		return &exit{code: exitVerdict}
	}
	return nil
}

// suppressionFiles is the --suppressions flag.
type suppressionFiles struct{ paths []string }

func addSuppressions(command *cobra.Command) *suppressionFiles {
	s := &suppressionFiles{}
	command.Flags().StringArrayVar(&s.paths, "suppressions", nil,
		"hide the findings that the leak:pattern lines of this `file` match")
	return s
}

func (s *suppressionFiles) read() ([]analyzer.Suppression, error) {
	var all []analyzer.Suppression
	for _, path := range s.paths {
		suppressions, err := readSuppressions(path)
		if err != nil {
			return nil, err
		}
		all = append(all, suppressions...)
	}
	return all, nil
}

func readSuppressions(path string) ([]analyzer.Suppression, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; give a file of leak:pattern lines", path, errors.Unwrap(err))
	}
	defer file.Close()
	return analyzer.ParseSuppressions(path, file)
}

func addMyCode(command *cobra.Command, patterns *[]string) {
	command.Flags().StringArrayVar(patterns, "my-code", nil,
		"take the functions, files or libraries that match this `pattern` for your own, wherever they lie")
}

// analysisFlags are those that report and pprof share.
type analysisFlags struct {
	suppressions *suppressionFiles
	from, to     offset
	debugDirs    []string
	myCode       []string
}

// addAnalysisFlags takes the command's PreRunE, to check them.
func addAnalysisFlags(command *cobra.Command) *analysisFlags {
	a := &analysisFlags{suppressions: addSuppressions(command)}
	addMyCode(command, &a.myCode)
	flags := command.Flags()
	flags.Var(&a.from, "from", "leave out what came before this time in each trace, such as 90s")
	flags.Var(&a.to, "to", "leave out what came after this time in each trace")
	flags.StringArrayVar(&a.debugDirs, "debug-dir", nil,
		"add the symbols of the programs, libraries and debug files under this `folder`, by build ID")
	command.PreRunE = func(*cobra.Command, []string) error {
		if flags.Changed("to") && a.to <= a.from {
			return errors.New("--to must be later than --from, and than 0")
		}
		return nil
	}
	return a
}

// options fails if a file or folder that the flags name can't be read.
func (a *analysisFlags) options() (analyzer.Options, error) {
	for _, folder := range a.debugDirs {
		if _, err := os.ReadDir(folder); err != nil {
			return analyzer.Options{}, fmt.Errorf("--debug-dir %s: %w", folder, errors.Unwrap(err))
		}
	}
	suppressions, err := a.suppressions.read()
	if err != nil {
		return analyzer.Options{}, err
	}
	return analyzer.Options{
		From:         time.Duration(a.from),
		To:           time.Duration(a.to),
		Suppressions: suppressions,
		DebugDirs:    a.debugDirs,
		MyCode:       a.myCode,
	}, nil
}
