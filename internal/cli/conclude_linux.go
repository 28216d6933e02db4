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
	"github.com/mrtrace/mrtrace/internal/record/fault"
	"github.com/mrtrace/mrtrace/internal/report"
)

// conclude prints the verdict and the next command, and then lets suggest add to that.
// A fault on the way is only a warning, so that the job's exit code stands. It returns nil if there is no verdict.
func (c *captureFlags) conclude(summary record.Summary, suggest func(*analyzer.Report)) *analyzer.Report {
	var r *analyzer.Report
	var err error
	panicked := fault.Catch(func() {
		r, err = c.analyzeSummary(summary)
		if err == nil {
			c.printVerdict(r)
			suggest(r)
		}
	})
	if err := cmp.Or(panicked, err); err != nil {
		warn(fmt.Sprintf("internal error in the analysis: %v", err))
	}
	return r
}

func (c *captureFlags) analyzeSummary(summary record.Summary) (*analyzer.Report, error) {
	var short bytes.Buffer
	if err := summary(&short); err != nil {
		return nil, err
	}
	options := c.analysis
	options.WithoutSites = true
	options.Curves = true
	a := analyzer.New(options)
	if err := a.Add(c.file.Path, &short); err != nil {
		return nil, err
	}
	return a.Report(), nil
}

func (c *captureFlags) printVerdict(r *analyzer.Report) {
	if isOneOfMany() {
		c.printVerdictOfRank(r)
		return
	}
	fmt.Fprintln(stderr)
	_ = report.TextOptions{Style: styleFor(isTerminal(os.Stderr)), WithoutWarnings: true}.Write(stderr, r)
	repeatWarnings(r.Warnings)
	if c.file.Regular {
		fmt.Fprintf(stderr, "\nNext: mrtrace report %s\n"+
			"      mrtrace pprof -o mrtrace.pb.gz %[1]s && go tool pprof -top mrtrace.pb.gz\n", quoted(c.file.Path))
	}
}

// printVerdictOfRank is one line, as all the job's tracers write to the same place.
func (c *captureFlags) printVerdictOfRank(r *analyzer.Report) {
	// The other ranks are in their own traces.
	own := *r
	own.Jobs = nil
	host, _ := os.Hostname()
	say(fmt.Sprintf("task %d on %s: %s", *jobenv.Rank(os.Environ()), host, report.Brief(&own)))
	if isFirstTracer() {
		fmt.Fprintf(stderr, "Next: mrtrace report %s\n", quoted(filepath.Dir(c.file.Path)))
	}
}

// slurmStep matches the ID of a step, and captures that of its job.
var slurmStep = regexp.MustCompile(`^(\d+)\.\d+$`)

// suggestForAllNodes prints the command that attaches on all of a Slurm job's nodes, if a report lacks ranks.
func suggestForAllNodes(r *analyzer.Report, selected string) {
	for _, job := range r.Jobs {
		if id := slurmStep.FindStringSubmatch(job.ID); id != nil && report.LacksRanks(job) {
			fmt.Fprintf(stderr, "\nOne tracer sees one node. To watch all the job's nodes:\n"+
				"      srun --overlap --jobid=%s -N $(squeue -hj %[1]s -o %%D) --ntasks-per-node=1 "+
				"mrtrace attach --job %s -o traces/\n"+
				"      mrtrace report traces/\n", id[1], quoted(selected))
			return
		}
	}
}

// suggestForAllRanks prints the command that sees the ranks that a report lacks.
func suggestForAllRanks(r *analyzer.Report, args []string, command jobenv.Command) {
	isElsewhere := func(job analyzer.Job) bool {
		return report.LacksRanks(job) && (!job.LauncherFailed || command.StartsElsewhere())
	}
	if !slices.ContainsFunc(r.Jobs, isElsewhere) {
		return
	}
	program := args[command.Program:]
	if len(program) == 0 {
		program = []string{"PROGRAM"}
	}
	fmt.Fprintf(stderr, "\nThe other ranks are not this command's descendants on this node. "+
		"To watch them all, start a tracer for each:\n"+
		"      %s mrtrace run -o traces/ -- %s\n      mrtrace report traces/\n",
		quoted(args[:command.Program]...), quoted(program...))
}
