package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/cli/ps"
	"github.com/mrtrace/mrtrace/internal/report"
)

func psCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "ps [flags]",
		Short: "List who pins what now; needs no privilege",
		Long: `List the processes that are ranks, pin memory or have RDMA resources, with what their limits leave them.
With a selector, list all that it finds. The ranks of other users' processes are known only to root.`,
	}
	selected := addSelector(command, false)
	format := &choice{value: "text", allowed: []string{"text", "json"}}
	command.Flags().Var(format, "format", "the list's format")
	command.RunE = action(exitError, func([]string) error {
		all, _ := command.Flags().GetBool("all")
		isSelected := all || len(selected.PIDs) > 0 || selected.Job != "" || selected.Name != nil || selected.Cgroup != ""
		if err := selected.Check(); err != nil {
			return err
		}
		processes, err := ps.List(selected, isSelected, warn)
		switch {
		case err != nil:
			return err
		case len(processes) == 0 && isSelected:
			return selected.NothingFound()
		case format.value == "json":
			encoder := json.NewEncoder(os.Stdout)
			encoder.SetIndent("", "  ")
			return encoder.Encode(ps.Listing{Processes: processes, Schema: ps.Schema})
		}
		_, err = fmt.Println(strings.Join(report.Columns(ps.Table(processes)), "\n"))
		if len(processes) == 0 {
			say("no process here is a rank, pins memory or has RDMA resources; --all lists the rest")
		}
		return err
	})
	return command
}
