//go:build !linux

package cli

import (
	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/record/outfile"
)

// commands are those that only read traces, as capturing needs Linux.
func commands() []*cobra.Command {
	return []*cobra.Command{reportCommand(), pprofCommand(), versionCommand()}
}

func fileOptions(force bool) outfile.Options { return outfile.Options{Force: force} }
