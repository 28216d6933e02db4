package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/units"
)

const (
	selfTestBytes   = 1 << 20
	selfTestTimeout = 2 * time.Minute
)

// selfTest traces a shell that fills a variable. Its allocator stands in for the libraries that a job would have.
func selfTest() Check {
	mode := "--require-probes"
	script := fmt.Sprintf(`text=$(printf %%%ds .); [ ${#text} = %d ]`, selfTestBytes, selfTestBytes)
	isSampled := !privilege.MayProbe()
	if isSampled {
		mode = "--sample"
		script += " && sleep 1" // for a sample to see it
	}
	report, err := traceShell(mode, script)
	if err != nil {
		return selfTestFailure(err.Error())
	}
	return judgeSelfTest(report, isSampled)
}

// traceShell has another mrtrace write its trace into a pipe, so that no file is left.
func traceShell(mode, script string) (*analyzer.Report, error) {
	traceReader, traceWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer traceReader.Close()

	ctx, cancel := context.WithTimeout(context.Background(), selfTestTimeout)
	defer cancel()
	var stderr strings.Builder
	tracer := exec.CommandContext(ctx, "/proc/self/exe",
		"run", mode, "--heap=1m", "-o", "/dev/fd/3", "--", "/bin/sh", "-c", script)
	tracer.Args[0] = "mrtrace"
	tracer.Env = []string{"PATH=/usr/bin:/bin"}
	tracer.Stderr = &stderr
	tracer.ExtraFiles = []*os.File{traceWriter}
	err = tracer.Start()
	_ = traceWriter.Close() // or the trace would never end
	if err != nil {
		return nil, err
	}

	a := analyzer.New(analyzer.Options{})
	readErr := a.Add("the self-test's trace", traceReader)
	waitErr := tracer.Wait()
	if readErr != nil || waitErr != nil {
		return nil, fmt.Errorf("tracing a shell failed: %s", lastMessage(stderr.String()))
	}
	return a.Report(), nil
}

func lastMessage(stderr string) string {
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	return strings.TrimPrefix(lines[len(lines)-1], "mrtrace: ")
}

func judgeSelfTest(r *analyzer.Report, isSampled bool) Check {
	sawMemory := slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool {
		return p.Totals["anonymous"].Peak >= selfTestBytes
	})
	sawAllocation := slices.ContainsFunc(r.Sites, func(s analyzer.Site) bool {
		hasWholeStack := len(s.Stack) > 2 && s.StackCut == ""
		return hasWholeStack && s.Acquired.Bytes >= selfTestBytes
	})
	switch {
	case isSampled && sawMemory:
		return pass("self-test", "sampled a shell, and saw its memory")
	case sawAllocation && r.HeapCalls != 0:
		calls := units.Count(r.HeapCalls, "probed call")
		return pass("self-test", fmt.Sprintf("traced a shell: %s, with whole stacks", calls))
	default:
		warnings := strings.Join(r.Warnings, ". ")
		return selfTestFailure("a shell was traced, but its allocations were not seen. " + warnings)
	}
}

func selfTestFailure(finding string) Check {
	return fail("self-test", finding,
		"mend what has failed above; if nothing has, look for a security module or seccomp filter that refuses BPF")
}
