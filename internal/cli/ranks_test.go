package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	mib          = 1 << 20
	rankSteps    = 40
	rankStep     = 500 * time.Millisecond
	rankLifetime = (rankSteps + 1) * rankStep
)

// fakeRank is the trace of a rank that has a tracer of its own. It keeps a pool of 4 MiB for 20 s.
type fakeRank struct {
	job, host  string
	rank, size int
	leak       uint64        // bytes a step
	uptime     time.Duration // at which the trace starts
	clock      time.Duration // how far its node's calendar is off
	name       string        // of the process, its files and its functions
	variables  string        // in place of PBS's and PMI's
	events     []trace.Event
	exit       trace.Exit
}

// The stacks of a fakeRank.
const (
	poolStack trace.ID = iota + 1
	leakStack
	allocateStack
	importStack
)

// fakeJob has four ranks on each host.
func fakeJob(id string, size int) (ranks []fakeRank) {
	for rank := range size {
		ranks = append(ranks, fakeRank{job: id, host: fmt.Sprint("n", rank/4), rank: rank, size: size})
	}
	return ranks
}

func (r fakeRank) fileName() string { return fmt.Sprintf("%x-%d.mrt", r.job, r.rank) }

func (r fakeRank) trace() []byte {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	w.Write(&trace.Header{
		TraceID: r.fileName(), Host: r.host, BootID: "boot of " + r.host, StartUnix: int64(1e18 + r.clock + r.uptime), StartUptime: int64(r.uptime),
		Probed: trace.Kinds(), Launch: trace.Launch{IsPart: true},
	})
	variables := cmp.Or(r.variables, fmt.Sprintf("PBS_JOBID=%s PMI_RANK=%d PMI_SIZE=%d", r.job, r.rank, r.size))
	w.Write(&trace.Process{PID: uint32(100 + r.rank%4), Command: cmp.Or(r.name, "solver"), Environment: strings.Fields(variables)})
	w.Write(&trace.Device{Name: cmp.Or(r.name, "mlx5_0")})
	w.Write(&trace.Module{Name: "libibverbs.so.1"})
	w.Write(&trace.Module{Name: cmp.Or(r.name, "solver")})
	for i, function := range []string{"ibv_reg_mr", "main", "fill_pool", "exchange", "share_grid", "open_grid"} {
		// Each rank has its own addresses, as after a rebuild.
		w.Write(&trace.Location{Module: trace.ID(min(i+1, 2)), Address: uint64(0x1000*i + r.rank)})
		line := trace.Line{Function: function}
		if i > 0 {
			line = trace.Line{Function: function + r.name, File: cmp.Or(r.name, "solver.c"), Number: uint32(10 * i)}
		}
		if w.Write(&trace.Symbol{Location: trace.ID(i + 1), Lines: []trace.Line{line}}); i >= 2 {
			w.Write(&trace.Stack{Locations: []trace.ID{1, trace.ID(i + 1), 2}})
		}
	}
	w.Write(&trace.Sample{Readings: []trace.Reading{{Metric: trace.MetricMemoryLimit, Value: 256 << 30}}})

	events := append(slices.Clone(r.events), trace.Event{Op: trace.OpAcquire, Kind: trace.KindMR, Handle: 1, Address: 1 << 40, Length: 4 * mib, Stack: poolStack, Device: 1})
	for step := uint64(1); step <= rankSteps && r.leak > 0; step++ {
		events = append(events, trace.Event{
			Time: time.Duration(step) * rankStep, Op: trace.OpAcquire, Kind: trace.KindMR, Handle: 1 + step, Address: step << 32, Length: r.leak, Stack: leakStack, Device: 1,
		})
	}
	slices.SortStableFunc(events, func(a, b trace.Event) int { return cmp.Compare(a.Time, b.Time) })
	for now := time.Duration(0); now < rankLifetime; now += rankStep {
		for ; len(events) > 0 && events[0].Time <= now; events = events[1:] {
			events[0].Process = 1
			w.Write(&events[0])
		}
		w.Write(&trace.Sample{Time: now, Process: 1, Readings: []trace.Reading{
			{Metric: trace.MetricAnonymous, Value: int64(200+r.rank%7*10) * mib}, {Metric: trace.MetricMemlockLimit, Value: 1 << 30},
		}})
		if now == rankLifetime/2/rankStep*rankStep { // so that a trace that is cut has a sound start
			w.Write(&trace.Clock{Time: now})
			_ = w.Flush()
		}
	}
	r.exit.Process, r.exit.Time = 1, rankLifetime
	w.Write(&r.exit)
	w.Write(&trace.Clock{Time: rankLifetime, Final: true})
	_ = w.Flush()
	return out.Bytes()
}

func putFile(t *testing.T, folder, name string, contents []byte) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(folder, name), contents, 0o600); err != nil {
		t.Fatal(err)
	}
}

func folderOf(t *testing.T, ranks ...fakeRank) string {
	t.Helper()
	folder := t.TempDir()
	for _, r := range ranks {
		putFile(t, folder, r.fileName(), r.trace())
	}
	return folder
}

// invoke runs the mrtrace that TestMain has put on the path.
func invoke(t *testing.T, wantCode int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errors strings.Builder
	command := exec.Command("mrtrace", args...)
	command.Stdout, command.Stderr = &out, &errors
	if err := command.Run(); command.ProcessState.ExitCode() != wantCode {
		t.Fatalf("%s: %v, want exit code %d\n%s", command, err, wantCode, errors.String())
	}
	return out.String(), errors.String()
}

func wantWords(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("missing %q in:\n%s", part, text)
		}
	}
}
