package doctor

import (
	"bytes"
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

// selfTest traces a shell that fills a variable. Its allocator stands in for the libraries that a job would have.
func selfTest() Check {
	const size = 1 << 20
	failed := func(what string, args ...any) Check {
		return Check{Fail, "self-test", fmt.Sprintf(what, args...), "mend what has failed above; if nothing has, look for a security module or seccomp filter that refuses BPF"}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	mode, script := "--require-probes", fmt.Sprintf(`text=$(printf %%%ds .); [ ${#text} = %[1]d ]`, size)
	if !privilege.MayProbe() {
		mode, script = "--sample", script+" && sleep 1"
	}
	traceReader, traceWriter, err := os.Pipe()
	if err != nil {
		return failed("%v", err)
	}
	defer traceReader.Close()
	var said bytes.Buffer
	test := exec.CommandContext(ctx, "/proc/self/exe", "run", mode, "--heap=1m", "-o", "/dev/fd/3", "--", "/bin/sh", "-c", script)
	test.Args[0], test.Stderr, test.ExtraFiles = "mrtrace", &said, []*os.File{traceWriter}
	test.Env = []string{"PATH=/usr/bin:/bin"}
	err = test.Start()
	if _ = traceWriter.Close(); err != nil {
		return failed("%v", err)
	}
	a := analyzer.New(analyzer.Options{})
	readErr := a.Add("the self-test's trace", traceReader)
	if err := test.Wait(); err != nil || readErr != nil {
		last := strings.Split(strings.TrimSpace(said.String()), "\n")
		return failed("tracing a shell failed: %s", strings.TrimPrefix(last[len(last)-1], "mrtrace: "))
	}

	r := a.Report()
	switch {
	case mode == "--sample" && slices.ContainsFunc(r.Processes, func(p analyzer.Process) bool { return p.Totals["anonymous"].Peak >= size }):
		return Check{OK, "self-test", "sampled a shell, and saw its memory", ""}
	case !slices.ContainsFunc(r.Sites, func(s analyzer.Site) bool { return s.Acquired.Bytes >= size && len(s.Stack) > 2 && s.StackCut == "" }) || r.HeapCalls == 0:
		return failed("a shell was traced, but its allocations were not seen. %s", strings.Join(r.Warnings, ". "))
	}
	return Check{OK, "self-test", fmt.Sprintf("traced a shell: %s, with whole stacks", units.Count(r.HeapCalls, "probed call")), ""}
}
