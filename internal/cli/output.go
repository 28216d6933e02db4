package cli

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/record/outfile"
)

// standardOutput is the path that stands for it.
const standardOutput = "-"

// outputFlags say where report and pprof write.
type outputFlags struct {
	path  string
	force bool
}

func addOutputFlags(command *cobra.Command, defaultPath string) *outputFlags {
	o := &outputFlags{}
	command.Flags().StringVarP(&o.path, "output", "o", defaultPath, "write to this `file`; - is standard output")
	command.Flags().BoolVar(&o.force, "force", false, "overwrite the file if it exists")
	return o
}

// write returns the path that it wrote to. If the flag is a folder, the file in that is called name.
// It never replaces one of the traces, and leaves no file that is half written.
func (o *outputFlags) write(name string, traces []string, write func(io.Writer) error) (string, error) {
	if o.path == standardOutput {
		return o.path, write(os.Stdout)
	}
	if isAmong(o.path, traces) {
		return "", fmt.Errorf("%s is one of the traces; choose another path with -o", o.path)
	}
	return outfile.WriteWhole(o.path, name, fileOptions(o.force), write)
}

// isAmong reports whether a file is, by any name, one of some traces or in a folder of them.
func isAmong(path string, traces []string) bool {
	file, err := os.Stat(path)
	if err != nil {
		return false
	}
	inputs, _ := listInputs(traces) // they have been read, so they can be listed
	return slices.ContainsFunc(inputs, func(in input) bool {
		info, err := os.Stat(in.path)
		return err == nil && os.SameFile(info, file)
	})
}
