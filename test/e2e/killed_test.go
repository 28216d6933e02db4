package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// restless follows the workload of that name.
type restless struct {
	*child
	pid    int
	rounds []time.Duration // just after each one's registration, whose length is its number
}

// next reads a round, and returns false at the job's result, which it checks.
func (r *restless) next() bool {
	r.t.Helper()
	var round, want int
	var at time.Duration
	line := r.line()
	if _, err := fmt.Sscanf(line, "round %d %d %d", &round, &r.pid, &at); err == nil && round == len(r.rounds)+1 {
		r.rounds = append(r.rounds, at)
		return true
	}
	for round := range len(r.rounds) {
		want += (round + 1) % 97
	}
	if line != fmt.Sprint("sum ", want) {
		r.t.Fatalf("after %d rounds the job printed %q, and its sum should be %d", len(r.rounds), line, want)
	}
	return false
}

func (r *restless) end() {
	r.t.Helper()
	_ = r.stdin.Close()
	for more := true; more; {
		more = r.next()
	}
}

// hurry is for a job that may not have started.
func (r *restless) hurry() { _, _ = io.WriteString(r.stdin, "\n") }

// moment is when a tracer is killed.
type moment struct {
	attached bool
	startUp  float64       // a share of the time to get ready, or 0
	after    time.Duration // it was ready
	hurried  time.Duration // and then for this long the job is always in a fork, an exec or a load
}

func TestKilledAtRandomMoments(t *testing.T) {
	const trials, atOnce, tries = 200, 6, 3
	random, library := rand.New(rand.NewPCG(6, 200)), strayVerbs(t)
	var timeToReady [2]atomic.Int64
	var running sync.WaitGroup
	turns, starved := make(chan struct{}, atOnce), make(chan moment, trials)
	for trial := range trials {
		m := moment{attached: trial%3 == 2, hurried: time.Duration(random.Int64N(int64(40 * time.Millisecond)))}
		switch share := random.Float64(); {
		case trial > 2*atOnce && share < 0.45: // the first ones measure the start
			m.startUp = 1.1 * (1 - random.Float64())
		case share > 0.75:
			m.after = time.Second + time.Duration(random.Int64N(int64(time.Second)))
		}
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			t.Run(fmt.Sprint(trial), func(t *testing.T) {
				if killAt(t, m, library, &timeToReady[trial%3/2]) > time.Second {
					starved <- m
				}
			})
		})
	}
	running.Wait()
	close(starved)

	// Harm has failed at once. A tracer that the others kept from running can't have written, so it gets more tries, alone.
	for m := range starved {
		for try := 1; killAt(t, m, library, &timeToReady[0]) > time.Second; try++ {
			if try == tries {
				t.Fatalf("the trace lacks calls from over a second before a kill at %+v", m)
			}
		}
	}
}

// killAt returns how long before the kill the first call was made that the trace lacks.
func killAt(t *testing.T, m moment, library string, timeToReady *atomic.Int64) (missing time.Duration) {
	job, tracer := &restless{child: traced(t, fixture("restless"), library)}, (*child)(nil)
	ready := filepath.Join(t.TempDir(), "ready")
	if tracer = job.child; m.attached {
		job.child = command(t, fixture("restless"), library).start()
		job.next()
		tracer.Args = []string{tracer.Path, "attach", "-o", tracer.trace, "--ready-file", ready, "-p", fmt.Sprint(job.pid)}
	}
	began := time.Now()
	tracer.start()
	var watchedFrom time.Duration
	if m.startUp > 0 {
		time.Sleep(time.Duration(m.startUp * float64(timeToReady.Load())))
	} else {
		if m.attached {
			eventually(t, "the ready file", func() bool { return exists(ready) })
			watchedFrom = record.Uptime()
			// The round that is under way may have made its call before that.
			for job.rounds[len(job.rounds)-1] < watchedFrom {
				job.next()
			}
			watchedFrom = job.rounds[len(job.rounds)-1]
		} else {
			job.next()
		}
		timeToReady.Store(int64(time.Since(began)))
		time.Sleep(m.after)
		job.hurry()
		time.Sleep(m.hurried)
	}
	hadLauncher := m.startUp == 0 || m.attached || len(childrenOf(tracer.Process.Pid)) > 0
	killed := record.Uptime()
	_ = tracer.Process.Kill()
	job.hurry()

	if _, err := job.stdout.Peek(1); err == io.EOF && !hadLauncher {
		return 0 // the command was killed before it had begun anything
	}
	job.next()
	eventually(t, "mrtrace and its guardian to go", func() bool {
		return state(tracer.Process.Pid) == "Z" && statusField(tracer.Process.Pid, "Threads") == "1" && statusField(job.pid, "TracerPid") == "0"
	})
	if job.end(); m.attached {
		job.finish(0)
	}
	_ = tracer.Wait()

	// The file is made with its header, before any probe or any part of the job.
	if info, err := os.Stat(tracer.trace); (err != nil || info.Size() == 0) && !exists(ready) && (m.attached || job.rounds[0] > killed) {
		return 0
	}
	if warnings := strings.Join(tracer.report().Warnings, "\n"); !strings.Contains(warnings, "incomplete") && !strings.Contains(warnings, "ends inside") {
		t.Errorf("the report does not say that the trace is cut: %s", warnings)
	}
	if m.attached && m.startUp > 0 {
		return 0
	}
	events := records[trace.Event](tracer.trace)
	for i, at := range job.rounds {
		if at > watchedFrom && !slices.ContainsFunc(events, func(e trace.Event) bool { return e.Kind == trace.KindMR && e.Length == uint64(i+1) }) {
			return killed - at
		}
	}
	return 0
}

func childrenOf(pid int) (children []int) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		var child, parent int
		var state string
		_, _ = fmt.Sscan(string(stat), &child)
		if _, _ = fmt.Sscan(string(stat[strings.LastIndexByte(string(stat), ')')+1:]), &state, &parent); parent == pid {
			children = append(children, child)
		}
	}
	return children
}

// TestJobOutlivesAKilledTracer is small enough for the guests, and kills the guardian too.
func TestJobOutlivesAKilledTracer(t *testing.T) {
	rounds, forks := 8, "100"
	if inGuest {
		rounds, forks = 4, "10"
	}
	for round := range rounds {
		// A guardian that is killed can't hide its last hold, so that job only has to finish.
		killGuardian, mode := round >= 3, "undisturbed"
		if killGuardian {
			mode = "load-and-fork"
		}
		job := traced(t, fmt.Sprint("--no-preload=", killGuardian), "sh", "-c", `echo $$; read _; exec "$0" "$@"`, fixture("bystander"), mode, forks).withRealVerbs().start()
		victim := job.Process.Pid
		if round == 1 {
			eventually(t, "the launcher", func() bool { return len(childrenOf(victim)) > 0 })
		} else if pid := must(strconv.Atoi(job.line())); killGuardian {
			victim = must(strconv.Atoi(statusField(pid, "TracerPid")))
		}
		if victim <= 0 {
			t.Fatal("the job has no guardian")
		}
		job.send("\n")
		time.Sleep(rand.N(150 * time.Millisecond))
		_ = syscall.Kill(victim, syscall.SIGKILL)
		if out := string(must(io.ReadAll(job.stdout))); !strings.HasSuffix(out, "done\n") {
			t.Fatalf("round %d: the job printed %q", round, out)
		}
		_ = job.Wait()
	}
}

func TestJobOutlastsAStoppedTracer(t *testing.T) {
	t.Parallel()
	job := traced(t, "sh", "-c", `echo started; read line; "$0" undisturbed; "$1" leak 3 0`, fixture("bystander"), fixture("shapes")).start()
	job.line()
	job.pause()
	job.send("\n")
	wantText(t, job.line(), "done")
	tr := readTruth(job)
	job.resume()
	job.finish(0)
	// The library had given up before this program began, so its records are fresh and yet it was not held.
	r := job.report()
	if u := regions(t, r, tr.pid); u.Watched != "partial" {
		t.Errorf("the job made %d regions while mrtrace was stopped; the report has %+v", tr.acquired, u)
	}
	wantText(t, strings.Join(r.Warnings, "\n"), "went unseen")
}
