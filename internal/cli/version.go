package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// packaged is the version that `make dist` has the linker put in.
var packaged string

func version() string {
	if packaged != "" {
		return packaged
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			fmt.Printf("mrtrace %s (trace format %d, %s, %s/%s)\n",
				version(), trace.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
