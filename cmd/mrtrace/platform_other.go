//go:build !linux

package main

import (
	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/outfile"
)

func commands() []*cobra.Command {
	return []*cobra.Command{reportCommand(), pprofCommand(), versionCommand()}
}

func fileOptions(force bool) outfile.Options { return outfile.Options{Force: force} }
