package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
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
	r.writeProcess(w)
	r.writeStacks(w)
	w.Write(&trace.Sample{Readings: []trace.Reading{{Metric: trace.MetricMemoryLimit, Value: 256 << 30}}})

	events := r.allEvents()
	for now := time.Duration(0); now < rankLifetime; now += rankStep {
		for ; len(events) > 0 && events[0].Time <= now; events = events[1:] {
			events[0].Process = 1
			w.Write(&events[0])
		}
		w.Write(&trace.Sample{Time: now, Process: 1, Readings: []trace.Reading{
			{Metric: trace.MetricAnonymous, Value: int64(200+r.rank%7*10) * mib},
			{Metric: trace.MetricMemlockLimit, Value: 1 << 30},
		}})
		if now == rankSteps/2*rankStep { // so that a trace that is cut has a sound start
			w.Write(&trace.Clock{Time: now})
			_ = w.Flush()
		}
	}
	r.exit.Process = 1
	r.exit.Time = rankLifetime
	w.Write(&r.exit)
	w.Write(&trace.Clock{Time: rankLifetime, Final: true})
	_ = w.Flush()
	return out.Bytes()
}

func (r fakeRank) writeProcess(w *trace.Writer) {
	w.Write(&trace.Header{
		TraceID: r.fileName(), Host: r.host, BootID: "boot of " + r.host,
		StartUnix: int64(1e18 + r.clock + r.uptime), StartUptime: int64(r.uptime),
		Probed: trace.Kinds(), Launch: trace.Launch{IsPart: true},
	})
	variables := cmp.Or(r.variables, fmt.Sprintf("PBS_JOBID=%s PMI_RANK=%d PMI_SIZE=%d", r.job, r.rank, r.size))
	w.Write(&trace.Process{
		PID: uint32(100 + r.rank%4), Command: cmp.Or(r.name, "solver"), Environment: strings.Fields(variables),
	})
	w.Write(&trace.Device{Name: cmp.Or(r.name, "mlx5_0")})
}

// writeStacks has main call a function for each stack, which calls ibv_reg_mr.
func (r fakeRank) writeStacks(w *trace.Writer) {
	const (
		verbsModule      trace.ID = 1
		ownModule        trace.ID = 2
		registerLocation trace.ID = 1
		mainLocation     trace.ID = 2
	)
	w.Write(&trace.Module{Name: "libibverbs.so.1"})
	w.Write(&trace.Module{Name: cmp.Or(r.name, "solver")})
	for i, function := range []string{"ibv_reg_mr", "main", "fill_pool", "exchange", "share_grid", "open_grid"} {
		location := trace.ID(i + 1)
		module := ownModule
		line := trace.Line{Function: function + r.name, File: cmp.Or(r.name, "solver.c"), Number: uint32(10 * i)}
		if location == registerLocation {
			module = verbsModule
			line = trace.Line{Function: function}
		}
		// Each rank has its own addresses, as after a rebuild.
		w.Write(&trace.Location{Module: module, Address: uint64(0x1000*i + r.rank)})
		w.Write(&trace.Symbol{Location: location, Lines: []trace.Line{line}})
		if location > mainLocation {
			w.Write(&trace.Stack{Locations: []trace.ID{registerLocation, location, mainLocation}})
		}
	}
}

// allEvents adds the pool and the leak to the rank's own events, and sorts them.
func (r fakeRank) allEvents() []trace.Event {
	events := append(slices.Clone(r.events), trace.Event{
		Op: trace.OpAcquire, Kind: trace.KindMR,
		Handle: 1, Address: 1 << 40, Length: 4 * mib, Stack: poolStack, Device: 1,
	})
	for step := uint64(1); step <= rankSteps && r.leak > 0; step++ {
		events = append(events, trace.Event{
			Time: time.Duration(step) * rankStep, Op: trace.OpAcquire, Kind: trace.KindMR,
			Handle: 1 + step, Address: step << 32, Length: r.leak, Stack: leakStack, Device: 1,
		})
	}
	slices.SortStableFunc(events, func(a, b trace.Event) int { return cmp.Compare(a.Time, b.Time) })
	return events
}

// shareBuffers has an owner share a buffer for a second at a time, with an importer whose tracer
// started 2 s earlier.
func shareBuffers(owner, importer *fakeRank, importerCloses bool) {
	const lead = 2 * time.Second
	owner.uptime = time.Hour + lead
	importer.uptime = time.Hour
	for i := uint64(1); i <= 16; i++ {
		at := time.Duration(i) * time.Second
		own := func(op trace.Op, after time.Duration, length, token uint64) trace.Event {
			return trace.Event{
				Op: op, Time: at + after, Length: length, Token: token,
				Kind: trace.KindCUDADevice, Handle: i << 32, Address: i << 32, Stack: allocateStack,
			}
		}
		owner.events = append(owner.events,
			own(trace.OpAcquire, 0, 8*mib, 0),
			own(trace.OpExport, time.Millisecond, 0, i),
			own(trace.OpRelease, 900*time.Millisecond, 0, 0))

		importer.events = append(importer.events, trace.Event{
			Op: trace.OpAcquire, Time: lead + at + 100*time.Millisecond, Token: i, Flags: trace.FlagImported,
			Kind: trace.KindCUDAIPC, Handle: i << 33, Address: i << 33, Stack: importStack,
		})
		if importerCloses {
			importer.events = append(importer.events, trace.Event{
				Op: trace.OpRelease, Time: lead + at + 800*time.Millisecond,
				Kind: trace.KindCUDAIPC, Handle: i << 33, Address: i << 33, Stack: importStack,
			})
		}
	}
}

const (
	markup  = `"'><img src=x onerror="document.title='run'"><script>document.title='run'</script>`
	escapes = "\x1b[2J\u009b2J\u202e\x7f\r\n\U000e0041"
)

// hostileJob has the two in every name.
func hostileJob() []fakeRank {
	ranks := fakeJob("j"+escapes[:4]+"<b>", 3)[:2]
	for i := range ranks {
		ranks[i].name = markup + escapes
		ranks[i].host = fmt.Sprint(i, markup, escapes)
		ranks[i].leak = mib
		ranks[i].exit.WaitStatus = 11
	}
	return ranks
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
