package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"math/bits"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/capture"
	"github.com/mrtrace/mrtrace/internal/launch"
	"github.com/mrtrace/mrtrace/internal/outfile"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/internal/units"
)

// captureFlags are those that run and attach share.
type captureFlags struct {
	output                   string
	force, avoidReturnProbes bool
	ringSize, maxSize        size
	heap, heapAfter          offset
	suppressions             *suppressionFiles
	analysis                 analyzer.Options
}

const defaultHeapWindow = 10 * time.Second

func addCaptureFlags(command *cobra.Command) *captureFlags {
	c := &captureFlags{ringSize: size{bytes: 32 << 20, least: 4 << 10, most: 1 << 30}, maxSize: size{least: 64 << 10}}
	flags := command.Flags()
	flags.StringVarP(&c.output, "output", "o", "./", "the trace's `path`; in a folder it gets a unique name")
	flags.BoolVar(&c.force, "force", false, "overwrite the trace if it exists")
	flags.Var(&c.ringSize, "ring-size", "the buffer between the kernel and mrtrace, rounded up to a power of two")
	flags.Var(&c.maxSize, "max-size", "replace old events by a summary when the trace grows beyond this")
	flags.BoolVar(&c.avoidReturnProbes, "avoid-return-probes", false, "probe ret instructions where possible, as on kernels whose return probes clash with seccomp")
	flags.Var(&c.heap, "heap", "trace malloc and its family exactly for this long, which slows each of their calls")
	flags.Lookup("heap").NoOptDefVal = defaultHeapWindow.String()
	flags.Var(&c.heapAfter, "heap-after", "start the window of --heap this long into the trace")
	c.suppressions = addSuppressions(command)
	flags.Bool("require-probes", false, "fail if probes can't be placed (at present, mrtrace always does)")
	return c
}

// fileOptions gives files to the user who ran sudo.
func fileOptions(force bool, user *launch.User) outfile.Options {
	if user == nil {
		return outfile.Options{Force: force}
	}
	return outfile.Options{Force: force, Owner: user}
}

// createTrace checks the machine first, so that --force does not remove an old trace for nothing.
func (c *captureFlags) createTrace(user *launch.User) (_ capture.Options, err error) {
	if c.analysis.Suppressions, err = c.suppressions.read(); err != nil {
		return capture.Options{}, err
	} else if err := capture.CheckMachine(); err != nil {
		return capture.Options{}, err
	}
	if c.heapAfter > 0 && c.heap == 0 {
		c.heap = offset(defaultHeapWindow)
	}
	if c.heap > 0 {
		say(fmt.Sprintf("--heap: for %s, each call of malloc or free costs about %d µs more; a thread that makes 100,000 a second runs at two thirds of its speed",
			units.Duration(time.Duration(c.heap)), report.HeapCallCost.Microseconds()))
	}
	host, _ := os.Hostname()
	name := fmt.Sprintf("mrtrace-%s-%s-%s.mrt", unsafeInName.ReplaceAllString(host, "_"), time.Now().Format("20060102-150405"), strings.ToLower(rand.Text()[:6]))
	output, err := outfile.Create(c.output, name, fileOptions(c.force, user))
	return capture.Options{
		Output: output, RingSize: 1 << bits.Len64(uint64(c.ringSize.bytes-1)), MaxSize: c.maxSize.bytes,
		AvoidReturnProbes: c.avoidReturnProbes, Version: version(), Warn: warn,
		Heap: capture.HeapWindow{After: time.Duration(c.heapAfter), For: time.Duration(c.heap)},
	}, err
}

var unsafeInName = regexp.MustCompile(`[^\w./-]|^-`)

// conclude prints the verdict and the next command. It returns nil if there is no verdict.
func (c *captureFlags) conclude(summary capture.Summary, output *outfile.File) (r *analyzer.Report) {
	defer func() {
		if cause := recover(); cause != nil {
			warn(fmt.Sprintf("internal error in the analysis: %v", cause))
		}
	}()
	if err := output.Close(); err != nil {
		warn(fmt.Sprintf("the trace may be incomplete: %v", err))
	}
	var short bytes.Buffer
	a := analyzer.New(c.analysis)
	if summary == nil || summary(&short) != nil || a.Add(output.Path, &short) != nil {
		return nil
	}
	r = a.Report()
	fmt.Fprintln(os.Stderr)
	_ = report.Text(os.Stderr, r)
	path := report.Printable(output.Path)
	if unsafeInName.MatchString(path) {
		path = "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	}
	fmt.Fprintf(os.Stderr, "\nNext: mrtrace report %s\n      mrtrace pprof -o mrtrace.pb.gz %[1]s && go tool pprof -top mrtrace.pb.gz\n", path)
	return r
}
