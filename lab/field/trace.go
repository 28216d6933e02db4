package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/cli/doctor"
)

// way is how a job is traced.
type way string

const (
	asRoot   way = "root"   // `mrtrace run` as root
	asNobody way = "nobody" // `mrtrace run` with no privilege
	attached way = "attach" // `mrtrace attach` as root, once the job has printed something
)

var allWays = []way{asRoot, asNobody, attached}

const (
	patience     = 10 * time.Minute
	pollInterval = 50 * time.Millisecond
	nobodyID     = 65534
	// sampledExtension is that of the second trace, which has no probes, of a case that wants unwatched.
	sampledExtension = ".sampled.mrt"
)

// jobEnvironment keeps jobs to one thread a process and to shared memory, and has waiting ranks sleep.
var jobEnvironment = []string{
	"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "PYTHONDONTWRITEBYTECODE=1",
	"OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1", "OMP_WAIT_POLICY=passive",
	"OMPI_MCA_mpi_yield_when_idle=1",
	"OMPI_MCA_threads_pthreads_yield_strategy=nanosleep", "OMPI_MCA_threads_pthreads_nanosleep_time=200000",
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_plm_rsh_agent=false",
}

// job is one case, as it is traced in one way.
type job struct {
	command     []string
	environment []string
	folder      string   // where it works, and where its trace is written
	log         *os.File // has its output, and mrtrace's
	processes   []*exec.Cmd
}

// trace runs a case, and keeps its trace and its log.
func (w *workspace) trace(ctx context.Context, c fieldCase, how way) outcome {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	j, err := w.newJob(c, how)
	if err != nil {
		return outcome{Failure: err.Error()}
	}
	defer os.RemoveAll(j.folder)
	defer j.log.Close()
	defer j.printProgress(time.Now())

	var untraced string // the part of the log that came before the trace
	if how == attached {
		untraced, err = j.attach(ctx, w.mrtrace)
	} else {
		err = j.run(ctx, w.mrtrace, c, how)
	}
	keepErr := copyFile(j.tracePath(), w.kept(c, how, ".mrt"), 0o644) // also that of a job that failed
	err = cmp.Or(err, keepErr)
	if err == nil && c.want == unwatched {
		sample := []string{w.mrtrace, "run", "--sample", "--force", "-o", w.kept(c, how, sampledExtension), "--"}
		err = j.process(ctx, slices.Concat(sample, j.command)).Run()
	}
	if err != nil {
		return outcome{Failure: fmt.Sprintf("%v; its log ends: %s", err, lastLine(j.output()))}
	}
	return outcome{LostBytes: lostBytes(j.output()) - lostBytes(untraced)}
}

func (w *workspace) newJob(c fieldCase, how way) (*job, error) {
	seconds := c.secondsIn(how)
	folder := filepath.Join(w.scratch, c.name+"."+string(how))
	command, commandErr := w.expand(c.command, seconds)
	settings, settingsErr := w.expand(c.environment, seconds)
	if err := errors.Join(commandErr, settingsErr, os.Mkdir(folder, 0o755)); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(w.kept(c, how, ".log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	own := []string{"HOME=" + folder, "TMPDIR=" + folder, "FIELD_SECONDS=" + strconv.Itoa(seconds)}
	environment := slices.Concat(jobEnvironment, own, settings)
	return &job{command: command, environment: environment, folder: folder, log: log}, nil
}

func (j *job) tracePath() string { return filepath.Join(j.folder, "job.mrt") }

// printProgress says that the job is over, and what it cost.
func (j *job) printProgress(start time.Time) {
	var spent time.Duration
	for _, process := range j.processes {
		if process.ProcessState != nil {
			spent += cpuTime(process.ProcessState)
		}
	}
	name := filepath.Base(j.folder)
	took := time.Since(start)
	fmt.Fprintf(os.Stderr, "traced %s in %.0f s, with %.1f s of CPU\n", name, took.Seconds(), spent.Seconds())
}

func cpuTime(state *os.ProcessState) time.Duration { return state.UserTime() + state.SystemTime() }

// output returns the log so far.
func (j *job) output() string {
	text, _ := os.ReadFile(j.log.Name()) // a log that can't be read is as an empty one
	return string(text)
}

// process prepares a command, which is killed with its process group when the context ends.
func (j *job) process(ctx context.Context, words []string) *exec.Cmd {
	process := exec.CommandContext(ctx, words[0], words[1:]...)
	process.Dir = j.folder
	process.Env = j.environment
	process.Stdout = j.log
	process.Stderr = j.log
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process.Cancel = func() error { return syscall.Kill(-process.Process.Pid, syscall.SIGKILL) }
	j.processes = append(j.processes, process)
	return process
}

func (j *job) run(ctx context.Context, mrtrace string, c fieldCase, how way) error {
	arguments := slices.Concat([]string{"run", "-o", j.tracePath(), "--"}, j.command)
	if how == asRoot {
		return j.process(ctx, slices.Concat([]string{mrtrace}, arguments)).Run()
	}
	if err := errors.Join(os.Chown(j.folder, nobodyID, nobodyID), os.Chmod(j.folder, 0o700)); err != nil {
		return err
	}
	if c.hasCapabilities {
		capable := filepath.Join(j.folder, "mrtrace")
		if err := copyFile(mrtrace, capable, 0o755); err != nil {
			return err
		}
		grant := j.process(ctx, []string{"setcap", doctor.LikelyCapabilities().String() + "=ep", capable})
		if err := grant.Run(); err != nil {
			return fmt.Errorf("setcap: %w", err)
		}
		mrtrace = capable
	}
	// The script finds the cache by this program's environment, and the job gets its own.
	words := slices.Concat([]string{labScript("as-nobody"), "env", "-i"}, j.environment, []string{mrtrace}, arguments)
	process := j.process(ctx, words)
	process.Env = os.Environ()
	return process.Run()
}

// attach starts the job and attaches to it. It returns the part of the log from before the probes were live.
func (j *job) attach(ctx context.Context, mrtrace string) (string, error) {
	program := j.process(ctx, j.command)
	if err := program.Start(); err != nil {
		return "", err
	}
	hasEnded := make(chan struct{})
	var programErr error
	go func() {
		programErr = program.Wait()
		close(hasEnded)
	}()
	await(hasEnded, func() bool { return j.output() != "" })

	ready := filepath.Join(j.folder, "ready")
	pid := strconv.Itoa(program.Process.Pid)
	tracer := j.process(ctx, []string{mrtrace, "attach", "-p", pid, "-o", j.tracePath(), "--ready-file", ready})
	tracerErr := tracer.Start()
	await(hasEnded, func() bool {
		_, err := os.Stat(ready)
		return err == nil
	})
	untraced := j.output()
	if tracerErr == nil {
		tracerErr = tracer.Wait()
	}
	<-hasEnded
	return untraced, cmp.Or(programErr, tracerErr)
}

// await returns when the condition holds, or the job has ended.
func await(hasEnded <-chan struct{}, condition func() bool) {
	for !condition() {
		select {
		case <-hasEnded:
			return
		case <-time.After(pollInterval):
		}
	}
}

// lostBytes adds up the last "lost PID BYTES" of each process in a job's output.
func lostBytes(output string) int64 {
	byProcess := map[int]int64{}
	for line := range strings.Lines(output) {
		var pid int
		var bytes int64
		_, err := fmt.Sscanf(line, "lost %d %d\n", &pid, &bytes)
		if err == nil {
			byProcess[pid] = bytes
		}
	}
	var total int64
	for _, bytes := range byProcess {
		total += bytes
	}
	return total
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndex(text, "\n")+1:]
}
