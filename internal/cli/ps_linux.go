package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/cli/ps"
	"github.com/mrtrace/mrtrace/internal/job/selector"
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
		processes, err := listProcesses(selected, all)
		if err != nil {
			return err
		}
		if format.value == "json" {
			return printProcessJSON(processes)
		}
		return printProcessTable(processes)
	})
	return command
}

// listProcesses fails if the user has given a selector, and it finds nothing.
func listProcesses(s *selector.Selector, all bool) ([]ps.Process, error) {
	if err := s.Check(); err != nil {
		return nil, err
	}
	hasSelector := all || len(s.PIDs) > 0 || s.Job != "" || s.Name != nil || s.Cgroup != ""
	processes, err := ps.List(s, hasSelector, warn)
	if err != nil {
		return nil, err
	}
	if hasSelector && len(processes) == 0 {
		return nil, s.NothingFound()
	}
	return processes, nil
}

func printProcessJSON(processes []ps.Process) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(ps.Listing{Processes: processes, Schema: ps.Schema})
}

func printProcessTable(processes []ps.Process) error {
	_, err := fmt.Println(strings.Join(report.Columns(ps.Table(processes)), "\n"))
	if len(processes) == 0 {
		say("no process here is a rank, pins memory or has RDMA resources; --all lists the rest")
	}
	return err
}
