package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
)

// suppressionFiles is the --suppressions flag.
type suppressionFiles struct{ paths []string }

func addSuppressions(command *cobra.Command) *suppressionFiles {
	s := &suppressionFiles{}
	command.Flags().StringArrayVar(&s.paths, "suppressions", nil, "hide the findings that the leak:pattern lines of this `file` match")
	return s
}

func (s *suppressionFiles) read() (all []analyzer.Suppression, err error) {
	for _, path := range s.paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w; give a file of leak:pattern lines", path, errors.Unwrap(err))
		}
		suppressions, err := analyzer.ParseSuppressions(path, file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		all = append(all, suppressions...)
	}
	return all, nil
}

// analysisFlags are those that report and pprof share.
type analysisFlags struct {
	*suppressionFiles
	from, to  offset
	debugDirs []string
}

func addAnalysisFlags(command *cobra.Command) *analysisFlags {
	a := &analysisFlags{suppressionFiles: addSuppressions(command)}
	command.Flags().Var(&a.from, "from", "leave out what came before this time in each trace, such as 90s")
	command.Flags().Var(&a.to, "to", "leave out what came after this time in each trace")
	command.Flags().StringArrayVar(&a.debugDirs, "debug-dir", nil, "add the symbols of the programs, libraries and debug files under this `folder`, by build ID")
	command.PreRunE = func(*cobra.Command, []string) error {
		if command.Flags().Changed("to") && a.to <= a.from {
			return errors.New("--to must be later than --from, and than 0")
		}
		return nil
	}
	return a
}

func (a *analysisFlags) options() (analyzer.Options, error) {
	for _, folder := range a.debugDirs {
		if _, err := os.ReadDir(folder); err != nil {
			return analyzer.Options{}, fmt.Errorf("--debug-dir %s: %w", folder, errors.Unwrap(err))
		}
	}
	suppressions, err := a.read()
	return analyzer.Options{From: time.Duration(a.from), To: time.Duration(a.to), Suppressions: suppressions, DebugDirs: a.debugDirs}, err
}
