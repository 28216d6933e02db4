package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

const patience = 3 * time.Minute

// child is a process that a test started. It and its group end with the test.
type child struct {
	*exec.Cmd
	t      *testing.T
	trace  string // if it is an mrtrace that captures
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr string // a file, so that it can be read at any time
}

// command prepares a process. On the host it gets the simulated verbs library.
func command(t *testing.T, args ...string) *child {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Skip(t, "tracing needs root; `make test` uses sudo")
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	c := &child{Cmd: exec.CommandContext(ctx, args[0], args[1:]...), t: t, stderr: filepath.Join(t.TempDir(), "stderr")}
	c.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	c.Cancel = func() error { return syscall.Kill(-c.Process.Pid, syscall.SIGKILL) }
	c.Env = append(os.Environ(), "LC_ALL=C.UTF-8")
	if !inGuest {
		c.Env = append(c.Env, "LD_LIBRARY_PATH="+fixture("sim"))
	}
	return c
}

func (c *child) with(environment ...string) *child {
	c.Env = append(c.Env, environment...)
	return c
}

// withRealVerbs is for jobs that only load the library.
func (c *child) withRealVerbs() *child { return c.with("LD_LIBRARY_PATH=") }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c *child) start() *child {
	c.t.Helper()
	stdout, theirStdout, err := os.Pipe()
	if err != nil {
		c.t.Fatal(err)
	}
	defer theirStdout.Close()
	stdin, ourStdin, err := os.Pipe()
	if err != nil {
		c.t.Fatal(err)
	}
	defer stdin.Close()
	stderr := must(os.Create(c.stderr))
	defer stderr.Close()
	c.Stdin, c.Stdout, c.Stderr, c.stdin, c.stdout = stdin, theirStdout, stderr, ourStdin, bufio.NewReader(stdout)
	_ = stdout.SetReadDeadline(time.Now().Add(patience))
	if err := c.Start(); err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() {
		_ = errors.Join(stdout.Close(), ourStdin.Close())
		if c.ProcessState == nil {
			_ = errors.Join(c.Cancel(), c.Wait())
		}
		if text := c.errors(); c.t.Failed() && text != "" {
			c.t.Logf("%s wrote:\n%s", c.Args, text)
		}
	})
	return c
}

func (c *child) errors() string { return string(must(os.ReadFile(c.stderr))) }

func (c *child) send(text string) {
	c.t.Helper()
	if _, err := io.WriteString(c.stdin, text); err != nil {
		c.t.Fatal(err)
	}
}

func (c *child) line() string {
	c.t.Helper()
	line, err := c.stdout.ReadString('\n')
	if err != nil {
		c.t.Fatalf("reading a line: %v", err)
	}
	return strings.TrimSuffix(line, "\n")
}

// finish closes standard input, checks the exit code and returns the rest of the output.
func (c *child) finish(wantCode int) string {
	c.t.Helper()
	_ = c.stdin.Close()
	out, err := io.ReadAll(c.stdout)
	if err != nil {
		c.t.Fatalf("reading the output: %v", err)
	}
	if _ = c.Wait(); c.ProcessState.ExitCode() != wantCode {
		c.t.Fatalf("ended with %v, want exit code %d; it printed %q", c.ProcessState, wantCode, out)
	}
	return string(out)
}

func (c *child) run(wantCode int) string {
	c.t.Helper()
	return c.start().finish(wantCode)
}

// traced prepares `mrtrace run`. Its flags, if any, come first and end in "--".
func traced(t *testing.T, args ...string) *child {
	t.Helper()
	if isOrdinaryUser(t) {
		return nobodyWithConda(t, args...)
	}
	path := filepath.Join(t.TempDir(), "job.mrt")
	c := command(t, append([]string{fixture("mrtrace"), "run", "-o", path}, args...)...)
	c.trace = path
	return c
}

// attach returns once the probes are live.
func attach(job *child, flags ...string) *child {
	t := job.t
	t.Helper()
	path, ready := filepath.Join(t.TempDir(), "job.mrt"), filepath.Join(t.TempDir(), "ready")
	c := command(t, append([]string{fixture("mrtrace"), "attach", "-o", path, "--ready-file", ready, "-p", fmt.Sprint(job.Process.Pid)}, flags...)...).start()
	c.trace = path
	eventually(t, "the ready file", func() bool { return exists(ready) || state(c.Process.Pid) == "Z" })
	return c
}

// detach stops an attach and returns its report.
func (c *child) detach() *analyzer.Report {
	c.t.Helper()
	_ = c.Process.Signal(syscall.SIGINT)
	c.finish(0)
	return c.report()
}

// pause returns once all of a process's threads have stopped.
func pause(t *testing.T, pid int) {
	t.Helper()
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	eventually(t, "the stop", func() bool {
		return !slices.ContainsFunc(must(os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))), func(thread os.DirEntry) bool {
			return state(must(strconv.Atoi(thread.Name()))) != "T"
		})
	})
}

func (c *child) pause() { pause(c.t, c.Process.Pid) }

func (c *child) resume() { _ = c.Process.Signal(syscall.SIGCONT) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience / 3); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func statusField(pid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut("\n"+string(status), "\n"+name+":")
	return append(strings.Fields(rest), "")[0]
}

func state(pid int) string { return statusField(pid, "State") }

func (c *child) report(flags ...string) *analyzer.Report {
	c.t.Helper()
	var r analyzer.Report
	if err := json.Unmarshal([]byte(testenv.Output(c.t, fixture("mrtrace"), append([]string{"report", "--format", "json", c.trace}, flags...)...)), &r); err != nil {
		c.t.Fatal(err)
	}
	return &r
}

func (c *child) fullText() string {
	c.t.Helper()
	return testenv.Output(c.t, fixture("mrtrace"), "report", "--full", c.trace)
}

// sites has what the JSON report leaves out, of all but host memory and what opens a domain.
func (c *child) sites() []analyzer.Site {
	c.t.Helper()
	return slices.DeleteFunc(c.sitesAt(analyzer.AtPeak), func(s analyzer.Site) bool {
		return s.Kind == "host" || s.Kind == analyzer.KindPD || s.Kind == analyzer.KindVerbsContext
	})
}

func (c *child) sitesAt(moment time.Duration) []analyzer.Site {
	c.t.Helper()
	a := analyzer.New(analyzer.Options{InUseAt: moment})
	if err := a.Add(c.trace, bytes.NewReader(must(os.ReadFile(c.trace)))); err != nil {
		c.t.Fatal(err)
	}
	return a.Report().Sites
}

// records returns those of one type that have been written so far.
func records[T any](path string) (found []T) {
	reader, err := trace.NewReader(bytes.NewReader(must(os.ReadFile(path))))
	for err == nil {
		var record trace.Record
		if record, err = reader.Next(); err == nil {
			if typed, ok := record.(*T); ok {
				found = append(found, *typed)
			}
		}
	}
	return found
}

// regions returns what a pid's last program did with RDMA registrations.
func regions(t *testing.T, r *analyzer.Report, pid int) analyzer.Usage {
	t.Helper()
	for _, p := range slices.Backward(r.Processes) {
		if p.PID == pid {
			return p.Kinds["mr"]
		}
	}
	t.Fatalf("the report has no process %d: %+v", pid, r.Processes)
	return analyzer.Usage{}
}

func findings(r *analyzer.Report, least analyzer.Verdict) []analyzer.Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f analyzer.Finding) bool { return !f.Verdict.AtLeast(least) })
}

func wantQuiet(t *testing.T, r *analyzer.Report, least analyzer.Verdict) {
	t.Helper()
	for _, f := range findings(r, least) {
		t.Errorf("false finding: %s %s of %s at %s: %s", f.Verdict, f.Rule, f.Kind, place(f), f.Evidence)
	}
}

// gaps returns the warnings that something went unseen.
func gaps(r *analyzer.Report) []string {
	return slices.DeleteFunc(slices.Clone(r.Warnings), func(w string) bool { return strings.Contains(w, "too short") || strings.Contains(w, "cgroup") })
}

// place is the user's code in a finding, as "function file:line".
func place(f analyzer.Finding) string { return frameAt(f.Stack, f.OwnFrame) }

func frameAt(stack []analyzer.Frame, i int) string {
	if i < 0 {
		return "none"
	}
	return fmt.Sprintf("%s %s:%d", stack[i].Function, stack[i].File, stack[i].Line)
}

// marked is the place of the line in a workload that has the comment.
func marked(t *testing.T, function, file, comment string) string {
	t.Helper()
	before, _, found := strings.Cut(string(must(os.ReadFile(filepath.Join(testenv.Root(), "fixtures", "workloads", file)))), "// "+comment+"\n")
	if !found {
		t.Fatalf("%s has no comment %q", file, comment)
	}
	return fmt.Sprintf("%s %s:%d", function, file, strings.Count(before, "\n")+1)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("missing %q in:\n%s", part, text)
		}
	}
}
