package totals

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// attached is a session on the source.
type attached struct {
	*record.Session
	source *Source
	path   string
}

func newAttached(t *testing.T) attached {
	t.Helper()
	a := attached{source: New(), path: filepath.Join(t.TempDir(), "job.mrt")}
	file, err := outfile.Prepare(a.path, "", outfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	options := record.Options{Output: file, Attached: true, Warn: func(message string) { t.Error(message) }}
	a.Session, err = record.NewSession(options, a.source)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func (a attached) records(t *testing.T) []trace.Record {
	t.Helper()
	contents, err := os.ReadFile(a.path)
	if err != nil {
		t.Fatal(err)
	}
	return testenv.Records(t, contents)
}

// child is a shell that the test talks to. It ends with its input.
type child struct {
	*exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

// startShell returns once the script has written a line.
func startShell(t *testing.T, script string) *child {
	t.Helper()
	c := &child{Cmd: exec.Command("/bin/sh", "-c", script)}
	c.input, _ = c.StdinPipe()
	output, _ := c.StdoutPipe()
	c.output = bufio.NewReader(output)
	if err := c.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.end)
	c.awaitLine(t)
	return c
}

func (c *child) awaitLine(t *testing.T) {
	t.Helper()
	if _, err := c.output.ReadString('\n'); err != nil {
		t.Fatal(err)
	}
}

func (c *child) end() {
	_ = c.input.Close()
	_ = c.Wait()
}

func (c *child) selector() *selector.Selector { return &selector.Selector{PIDs: []int{c.Process.Pid}} }

func TestAChildIsSampledUntilItEnds(t *testing.T) {
	const size = 2 << 20
	shell := startShell(t, fmt.Sprintf(`text=$(printf %%%ds .); echo; read line`, size))
	a := newAttached(t)
	book := a.Recorder.Ledger
	a.OnTurn(func() {
		if book.Processes[1].Samples[trace.MetricAnonymous].Last().Bytes >= size {
			shell.end()
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	readies := 0
	_, err := a.Attach(ctx, &selector.Attachment{Selector: shell.selector(), Ready: func() error {
		readies++
		return nil
	}})
	if err != nil || ctx.Err() != nil || readies != 1 {
		t.Fatal(err, ctx.Err(), readies)
	}
	p := book.Processes[1]
	if int(p.PID) != shell.Process.Pid || p.Exit == nil || !book.Header.Sampled || !book.Finished {
		t.Errorf("the process is %+v, and its exit %+v", p.Process, p.Exit)
	}
}

func TestAnExecStartsAnotherProcess(t *testing.T) {
	shell := startShell(t, "echo; read line; exec cat")
	a := newAttached(t)
	search := func() {
		if err := a.source.Join(t.Context(), shell.selector(), nil); err != nil {
			t.Fatal(err)
		}
	}
	search()
	search()
	fmt.Fprint(shell.input, "for the shell\nfor cat\n")
	shell.awaitLine(t)
	search()
	shell.end()
	search()

	type life struct {
		command string
		parent  trace.ID
		end     trace.ExitCause
	}
	var lives []life
	for _, p := range a.Recorder.Ledger.Processes[1:] {
		lives = append(lives, life{p.Command, p.Parent, p.Exit.Cause})
	}
	want := []life{{"sh", 0, trace.ExitByExec}, {"cat", 1, trace.ExitUnnoticed}}
	if !slices.Equal(lives, want) {
		t.Errorf("got %v, want %v", lives, want)
	}
}

func TestRegionsAreTheDifferencesBetweenListings(t *testing.T) {
	a := newAttached(t)
	p := &record.Process{PID: os.Getpid()}
	a.Processes.Add(p, trace.Process{})
	region := func(number uint32, length uint64) rdma.Region {
		return rdma.Region{Device: "rxe0", Number: number, Length: length}
	}
	a.source.regions.writeChanges(0, p, []rdma.Region{region(1, 10), region(2, 20)})
	a.source.regions.writeChanges(0, p, []rdma.Region{region(2, 20), region(3, 30)})
	a.source.regions.writeChanges(0, p, []rdma.Region{region(2, 21), region(3, 30)}) // a number is used again

	// Attach ends at once, as no process matches, and completes the trace.
	nothing := &selector.Attachment{Selector: &selector.Selector{PIDs: []int{-1}}, Ready: func() error { return nil }}
	a.Processes.End(p, trace.Exit{})
	if _, err := a.Attach(t.Context(), nothing); err != nil {
		t.Fatal(err)
	}
	type change struct {
		op     trace.Op
		number uint32
	}
	var changes []change
	for _, r := range a.records(t) {
		if e, isEvent := r.(*trace.Event); isEvent {
			changes = append(changes, change{e.Op, e.LKey})
		}
	}
	want := []change{
		{trace.OpAdopt, 1}, {trace.OpAdopt, 2},
		{trace.OpRelease, 1}, {trace.OpAcquire, 3},
		{trace.OpRelease, 2}, {trace.OpAcquire, 2},
	}
	if !slices.Equal(changes, want) {
		t.Errorf("got  %v\nwant %v", changes, want)
	}
}

func TestAKillIsClaimedOnceAndNotForEver(t *testing.T) {
	kills := oomKills{explained: 10}
	got := []bool{kills.claim(10), kills.claim(11), kills.claim(11)}
	kills.expire(time.Minute, 11)
	kills.expire(time.Minute+time.Second, 13)
	got = append(got, kills.claim(13))
	kills.expire(time.Minute+10*time.Second, 13)
	got = append(got, kills.claim(13))
	if want := []bool{false, true, false, true, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheJobKeepsItsStatusIfASearchFindsItGoneFirst(t *testing.T) {
	const exitedWith7 = 7 << 8
	a := newAttached(t)
	job := startShell(t, "echo; read line")
	finder := a.source.finder
	finder.jobPID = job.Process.Pid
	if err := a.source.Join(t.Context(), job.selector(), func() {}); err != nil {
		t.Fatal(err)
	}
	job.end()
	finder.update(a.Recorder.Now(), nil, 0)
	finder.endJob(exitedWith7)
	if exit := a.Recorder.Ledger.Processes[1].Exit; exit == nil || exit.WaitStatus != exitedWith7 {
		t.Errorf("got %+v", exit)
	}
}
