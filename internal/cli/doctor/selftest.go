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

// selfTestScript fills a variable. The shell's allocator stands in for the libraries that a job would have.
func selfTestScript(isPolled bool) string {
	script := fmt.Sprintf(`text=$(printf %%%ds .); [ ${#text} = %d ]`, selfTestBytes, selfTestBytes)
	if isPolled {
		script += " && sleep 1 && true" // for the tracer to see it, before any exec
	}
	return script
}

// selfTest traces a shell with probes, or samples it without privilege.
func selfTest() Check {
	mode := "--require-probes"
	isSampled := !privilege.MayProbe()
	if isSampled {
		mode = "--sample"
	}
	report, _, err := traceShell(nil, mode, "--heap=1m")
	if err != nil {
		return selfTestFailure(err.Error())
	}
	return judgeSelfTest(report, isSampled)
}

// testLibrary traces a shell that has the preloaded library.
func testLibrary() Check {
	report, stderr, err := traceShell(nil, "--no-probes")
	if err != nil {
		return note("library", err.Error(), "")
	}
	return judgeLibrary(report, stderr)
}

func judgeLibrary(r *analyzer.Report, stderr string) Check {
	const withoutLibrary = "the job runs without the preloaded library"
	for line := range strings.Lines(stderr) {
		if _, reason, found := strings.Cut(line, withoutLibrary); found {
			return note("library", "a job would run without the library"+strings.TrimSuffix(reason, "\n"), "")
		}
	}
	isPreloaded := slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool {
		samplesHeap := p.Kinds[analyzer.KindHost].HeapMethod == analyzer.HeapMethodPreload
		return samplesHeap && p.Kinds[analyzer.KindQP].Watched == analyzer.WatchedProbes
	})
	if !isPreloaded || !hasWholeStack(r) {
		return note("library", "the preloaded library did not sample a shell's heap",
			"look for a security module or seccomp filter that refuses memfd_create or unix sockets")
	}
	return pass("library", "it sampled a shell's heap with whole stacks, and watched for calls of RDMA and CUDA")
}

// traceShell has another mrtrace write its trace into a pipe, so that no file is left.
// It also returns what that wrote to standard error. Adjust may be nil.
func traceShell(adjust func(*exec.Cmd), flags ...string) (*analyzer.Report, string, error) {
	traceReader, traceWriter, err := os.Pipe()
	if err != nil {
		return nil, "", err
	}
	defer traceReader.Close()
	_ = traceWriter.Chmod(0o622) // the tracer opens it anew, perhaps as another user

	ctx, cancel := context.WithTimeout(context.Background(), selfTestTimeout)
	defer cancel()
	var stderr strings.Builder
	script := selfTestScript(!slices.Contains(flags, "--require-probes"))
	args := slices.Concat([]string{"run", "-o", "/dev/fd/3"}, flags, []string{"--", "/bin/sh", "-c", script})
	tracer := exec.CommandContext(ctx, "/proc/self/exe", args...)
	tracer.Args[0] = "mrtrace"
	tracer.Env = []string{"PATH=/usr/bin:/bin", "TMPDIR=" + os.TempDir()}
	tracer.Dir = "/"
	tracer.Stderr = &stderr
	tracer.ExtraFiles = []*os.File{traceWriter}
	if adjust != nil {
		adjust(tracer)
	}
	err = tracer.Start()
	_ = traceWriter.Close() // or the trace would never end
	if err != nil {
		return nil, "", err
	}

	a := analyzer.New(analyzer.Options{})
	readErr := a.Add("the self-test's trace", traceReader)
	waitErr := tracer.Wait()
	if readErr != nil || waitErr != nil {
		return nil, "", fmt.Errorf("tracing a shell failed: %s", lastMessage(stderr.String()))
	}
	return a.Report(), stderr.String(), nil
}

func lastMessage(stderr string) string {
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	return strings.TrimPrefix(lines[len(lines)-1], "mrtrace: ")
}

func judgeSelfTest(r *analyzer.Report, isSampled bool) Check {
	sawMemory := slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool {
		return p.Totals["anonymous"].Peak >= selfTestBytes
	})
	switch {
	case isSampled && sawMemory:
		return pass("self-test", "sampled a shell, and saw its memory")
	case hasWholeStack(r) && r.HeapCalls != 0:
		calls := units.Count(r.HeapCalls, "probed call")
		return pass("self-test", fmt.Sprintf("traced a shell: %s, with whole stacks", calls))
	default:
		warnings := strings.Join(r.Warnings, ". ")
		return selfTestFailure("a shell was traced, but its allocations were not seen. " + warnings)
	}
}

// hasWholeStack reports whether the shell's variable was allocated at a site with one.
func hasWholeStack(r *analyzer.Report) bool {
	return slices.ContainsFunc(r.Sites, func(s analyzer.Site) bool {
		return len(s.Stack) > 2 && s.StackCut == "" && s.Acquired.Bytes >= selfTestBytes
	})
}

func selfTestFailure(finding string) Check {
	return fail("self-test", finding,
		"mend what has failed above; if nothing has, look for a security module or seccomp filter that refuses BPF")
}
