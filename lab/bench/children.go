//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

// child is a workload or a tracer. It and its group end with the benchmark.
type child struct {
	*exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr string // a file
	trace  string // if it is a tracer
}

func (b *bench) newPath(suffix string) string {
	return filepath.Join(must(os.MkdirTemp(b.scratch, "")), suffix)
}

// start takes variables before the command, as a shell does.
func (b *bench) start(args ...string) *child {
	environment := os.Environ()
	for strings.Contains(args[0], "=") {
		environment, args = append(environment, args[0]), args[1:]
	}
	c := &child{Cmd: exec.Command(args[0], args[1:]...), stderr: b.newPath("stderr")}
	stderr := must(os.Create(c.stderr))
	defer stderr.Close()
	c.Env, c.Stderr, c.SysProcAttr = environment, stderr, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	c.stdin, c.stdout = must(c.StdinPipe()), bufio.NewReader(must(c.StdoutPipe()))
	check(c.Start())
	b.children = append(b.children, c)
	return c
}

func (b *bench) killChildren() {
	for _, c := range b.children {
		if c.ProcessState == nil {
			_ = syscall.Kill(-c.Process.Pid, syscall.SIGKILL)
			_ = c.Wait()
		}
	}
	b.children = nil
}

func (c *child) check(err error) {
	if err != nil {
		said, _ := os.ReadFile(c.stderr)
		panic(fmt.Errorf("%s: %w\n%s", c, err, said))
	}
}

// ask gives a workload a task.
func (c *child) ask(task string, count int) {
	_, err := fmt.Fprintln(c.stdin, task, count)
	c.check(err)
}

// answer waits for the task, and returns how long it took and how often it was done.
func (c *child) answer() (took time.Duration, count int) {
	_, err := fmt.Fscanln(c.stdout, &took, &count)
	c.check(err)
	return took, count
}

// nanosecondsEach has a workload do a task, and returns the mean time.
func (c *child) nanosecondsEach(task string, count int) float64 {
	c.ask(task, count)
	took, done := c.answer()
	return float64(took) / float64(done)
}

// finish ends a workload's input, and waits for it.
func (c *child) finish() {
	c.check(c.stdin.Close())
	c.check(c.Wait())
}

// startCosts gives the workload its own copy of the simulated verbs library, so that no two share a breakpoint.
func (b *bench) startCosts(before ...string) (_ *child, library string) {
	return b.startCostsOn("sim", before...)
}

func (b *bench) startCostsOn(build string, before ...string) (_ *child, library string) {
	library = b.newPath("libibverbs.so.1")
	check(os.WriteFile(library, must(os.ReadFile(b.fixture(build+"/libibverbs.so.1"))), 0o755))
	c := b.start(append(append([]string{"LD_LIBRARY_PATH=" + filepath.Dir(library)}, before...), b.fixture("costs"))...)
	c.nanosecondsEach("compute", 1)
	return c, library
}

// attach returns once the probes are live.
func (b *bench) attach(jobs []*child) *child {
	trace, ready := b.newPath("job.mrt"), b.newPath("ready")
	args := []string{b.fixture("mrtrace"), "attach", "--require-probes", "-o", trace, "--ready-file", ready}
	for _, job := range jobs {
		args = append(args, "-p", strconv.Itoa(job.Process.Pid))
	}
	tracer := b.start(args...)
	tracer.trace = trace
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(ready); err == nil || time.Now().After(deadline) {
			tracer.check(err)
			return tracer
		}
	}
}

func (c *child) detach() {
	c.check(c.Process.Signal(syscall.SIGINT))
	c.check(c.Wait())
}

func (b *bench) reportOn(trace string) (r analyzer.Report) {
	check(json.Unmarshal([]byte(must(measure(exec.Command(b.fixture("mrtrace"), "report", "--format", "json", trace))).output), &r))
	return r
}

// registrations adds up what all processes did.
func registrations(r analyzer.Report) (sum analyzer.Usage) {
	for _, p := range r.Processes {
		used := p.Kinds["mr"]
		sum.Acquired, sum.Released, sum.Live = sum.Acquired+used.Acquired, sum.Released+used.Released, sum.Live+used.Live
	}
	return sum
}

// startRanks runs ping-pong under Open MPI, on shared memory.
func (b *bench) startRanks(ranks int, flags ...string) *child {
	if b.mpi == "" {
		panic("Open MPI comes from conda-forge, and micromamba is not installed")
	}
	args := append(strings.Fields("--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm -np "+strconv.Itoa(ranks)), flags...)
	job := b.start(append(append([]string{filepath.Join(b.mpi, "bin", "mpirun")}, args...), b.fixture("ping-pong"))...)
	job.nanosecondsEach("trips", 1)
	return job
}
