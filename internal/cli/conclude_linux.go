package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/report"
)

// conclude prints the verdict and the next command. It returns nil if there is no verdict.
func (c *captureFlags) conclude(summary record.Summary) (r *analyzer.Report) {
	defer func() {
		if cause := recover(); cause != nil {
			warn(fmt.Sprintf("internal error in the analysis: %v", cause))
		}
	}()
	var short bytes.Buffer
	a := analyzer.New(c.analysis)
	if summary == nil {
		return nil
	} else if err := cmp.Or(summary(&short), a.Add(c.file.Path, &short)); err != nil {
		warn(fmt.Sprintf("internal error in the analysis: %v", err))
		return nil
	}
	r, path := a.Report(), c.file.Path
	if rank := jobenv.Rank(os.Environ()); isOneOfMany() {
		// The other ranks are in their own traces.
		own := *r
		own.Jobs = nil
		verdict, sentence := report.Answer(&own)
		host, _ := os.Hostname()
		if say(fmt.Sprintf("task %d on %s: %s, %s", *rank, host, verdict, sentence)); c.speaksForAll() {
			fmt.Fprintf(stderr, "Next: mrtrace report %s\n", quoted(filepath.Dir(path)))
		}
		return r
	}
	fmt.Fprintln(stderr)
	_ = report.Text(stderr, r)
	if c.file.Regular {
		fmt.Fprintf(stderr, "\nNext: mrtrace report %s\n      mrtrace pprof -o mrtrace.pb.gz %[1]s && go tool pprof -top mrtrace.pb.gz\n", quoted(path))
	}
	return r
}

// isOneOfMany reports whether a launcher has started other tracers beside this one.
func isOneOfMany() bool { return jobenv.Size(os.Environ()) > 1 }

var slurmStep = regexp.MustCompile(`^(\d+)\.\d+$`)

// suggestForAllNodes prints the command that attaches on all of a Slurm job's nodes, if a report lacks ranks.
func suggestForAllNodes(r *analyzer.Report, selected string) {
	for _, job := range r.Jobs {
		if id := slurmStep.FindStringSubmatch(job.ID); id != nil && report.LacksRanks(job) {
			fmt.Fprintf(stderr, "\nOne tracer sees one node. To watch all the job's nodes:\n"+
				"      srun --overlap --jobid=%s -N $(squeue -hj %[1]s -o %%D) --ntasks-per-node=1 mrtrace attach --job %s -o traces/\n"+
				"      mrtrace report traces/\n", id[1], quoted(selected))
			return
		}
	}
}

// suggestForAllRanks prints the command that sees the ranks that a report lacks.
func suggestForAllRanks(r *analyzer.Report, args []string, command jobenv.Command) {
	i := slices.IndexFunc(r.Jobs, report.LacksRanks)
	if i < 0 {
		return
	}
	program := args[command.Program:]
	if len(program) == 0 {
		program = []string{"PROGRAM"}
	}
	fmt.Fprintf(stderr, "\nThe other ranks are not this command's descendants on this node. To watch them all, start a tracer for each:\n"+
		"      %s mrtrace run -o traces/ -- %s\n      mrtrace report traces/\n", quoted(args[:command.Program]...), quoted(program...))
}
