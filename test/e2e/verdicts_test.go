package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestLeaksAndTheirTwins(t *testing.T) {
	// Each shape is a rank, so that the findings can be told apart.
	shapes := []string{"leak", "sometimes", "finalize", "pool", "cache", "sawtooth", "leak"}
	var script strings.Builder
	for rank, shape := range shapes {
		fmt.Fprintf(&script, "PMI_RANK=%d %s %s >/dev/null & ", rank, fixture("shapes"), shape)
	}
	job := traced(t, "--fail-on", "leak", "--", "sh", "-c", script.String()+"wait")
	job.run(3)

	var got []string
	for _, f := range findings(job.report(), analyzer.Undecided) {
		// A real device makes the buffers resident, so they leak too.
		if f.Kind != "host" || !inGuest || len(f.Linked) == 0 {
			got = append(got, fmt.Sprint(f.Verdict, " ", f.Rule, " ", place(f), " ", f.Ranks, f.Count, f.Bytes>>16))
		}
	}
	want := []string{
		"leak growth " + marked(t, "leak_always", "shapes.c", "leaks always") + " [0 6] 140 140",
		"leak growth " + marked(t, "keep_until_finalize", "shapes.c", "leaks until finalize") + " [2] 70 70",
		"leak growth " + marked(t, "leak_on_error", "shapes.c", "leaks now and then") + " [1] 35 35",
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	if !slices.ContainsFunc(job.report().Findings, func(f analyzer.Finding) bool {
		return f.Rule == "unreleased" && f.Count == 64 && place(f) == marked(t, "use_pool", "shapes.c", "fills the pool")
	}) {
		t.Error("the pool is not named as unreleased")
	}
	wantText(t, job.errors(), "in leak_always: RDMA registrations are not released ranks 0,6 of 7", "> leak_always")
}

func TestNoRDMAIsReportedAsSuch(t *testing.T) {
	job := traced(t, "--fail-on", "undecided", "--", "sh", "-c", "true | cat")
	job.run(0)
	wantText(t, job.errors(), "Not used: RDMA registrations")
	wantText(t, job.fullText(), "No RDMA use was seen: no process loaded libibverbs")
}

func mpiJob(t *testing.T, args ...string) *child {
	return twoRanks(t, "", append([]string{fixture("halo")}, args...)...)
}

func wantHaloFinding(t *testing.T, r *analyzer.Report, verdict analyzer.Verdict, count int64) {
	t.Helper()
	found := findings(r, verdict)
	if len(found) != 2 || !slices.Equal(found[0].Linked, []int{1}) || place(found[1]) != marked(t, "exchange_halo", "halo.c", "allocates the buffer") {
		t.Fatalf("want the registrations and their buffers, got %+v", found)
	}
	f := found[0]
	if f.Verdict != verdict || place(f) != marked(t, "exchange_halo", "halo.c", "registers the buffer") ||
		!slices.Equal(f.Ranks, []int{0, 1}) || f.Count != count || f.Bytes>>20 != count || !slices.Equal(f.Devices, []string{"rxe0"}) {
		t.Errorf("got %+v", f)
	}
	if last := f.Stack[len(f.Stack)-1]; last.Function != "_start" || r.CutStacks != 0 || r.LostEvents != 0 {
		t.Errorf("the stack ends in %+v; warnings: %q", last, r.Warnings)
	}
}

func testOpenMPILeak(t *testing.T) {
	job := mpiJob(t, "leak")
	wantText(t, job.run(0), "rank 0: VmPin rose by 41120 KiB", "rank 1: VmPin rose by 41120 KiB")
	wantHaloFinding(t, job.report(), analyzer.Leak, 80)
	wantText(t, job.errors(), "MPI_Bcast", "UCX_RCACHE_MAX_SIZE")
	wantText(t, job.fullText(), "counts at exit would balance")

	// Each setting that is suggested has to stop the growth of pinned memory.
	f := job.report().Findings[0]
	if f.Library != "UCX" || !strings.HasPrefix(f.LibraryVersion, "1.") || len(f.Settings) != 2 {
		t.Fatalf("got %+v", f)
	}
	setting := f.Settings[0]
	switch os.Getenv("KERNEL") {
	case "5.10": // whose Soft-RoCE leaves pages pinned after their regions are released
		return
	case "6.1":
		setting = f.Settings[1]
	}
	// A region has 1 MiB, so either bound is a number of steps.
	bound := must(strconv.Atoi(strings.TrimSuffix(setting.Suggested, "M")))
	job = mpiJob(t, "leak", fmt.Sprint(5*bound/2), "0").with(setting.Name + "=" + setting.Suggested)
	for line := range strings.Lines(job.run(0)) {
		var rank, rise int
		if _, err := fmt.Sscanf(line, "rank %d: VmPin rose by %d KiB", &rank, &rise); err != nil || rise > (bound+2)<<10 {
			t.Errorf("with %s=%s: %s", setting.Name, setting.Suggested, line)
		}
	}
	if r := job.report(); r.Triage["mr"] != analyzer.Level || r.Triage["host"] != analyzer.Grows {
		t.Errorf("the buffers still leak, and the registrations don't; got %v", r.Triage)
	}
}

// Ten sends in a moment could as well be a pool, but the line must be named.
func testOpenMPIShortLeak(t *testing.T) {
	job := mpiJob(t, "leak", "10", "0")
	job.run(0)
	wantQuiet(t, job.report(), analyzer.Hazard)

	// An emulated MPI_Finalize can take longer than the sends, and what stays level for that long is rightly
	// taken for a pool. So the findings are those of the trace up to the last send.
	var lastSend time.Duration
	for _, e := range regionEvents(job.trace) {
		if e.Op == trace.OpAcquire && e.Length>>20 == 1 {
			lastSend = e.Time
		}
	}
	wantHaloFinding(t, job.report("--to", (lastSend+time.Millisecond).String()), analyzer.Undecided, 20)
}

func testOpenMPITwin(t *testing.T) {
	job := mpiJob(t, "healthy")
	job.run(0)
	r := job.report()
	wantQuiet(t, r, analyzer.Undecided)
	for _, p := range r.Processes {
		if u := p.Kinds["mr"]; p.Command == "halo" && (u.Acquired == 0 || u.Acquired != u.Released) {
			t.Errorf("rank %d: %+v", *p.Rank, u)
		}
	}
}

func testStandardTools(t *testing.T) {
	t.Run("rping", func(t *testing.T) {
		testenv.Need(t, "rping")
		const script = `rping -s -a 192.0.2.1 -C 10 & until rdma resource show cm_id | grep -q LISTEN; do sleep 0.2; done
			rping -c -a 192.0.2.1 -C 10 -v && wait $!`
		job := traced(t, "sh", "-c", script)
		wantText(t, job.run(0), "rdma-ping-9")
		r := job.report()
		wantQuiet(t, r, analyzer.Undecided)
		var identifiers int64
		for _, p := range r.Processes {
			identifiers += p.Kinds[analyzer.KindCMID].Acquired
		}
		if identifiers != 5 {
			t.Errorf("want the listener's, the client's, the request's, and one that each tests AF_IB with; got %d", identifiers)
		}
	})
	for _, c := range []struct{ tool, flags, prints string }{
		{"ibv_rc_pingpong", "-g 1 -n 100", "100 iters in"},
		{"ib_write_bw", "-x 1 -n 100 -s 4096 -F", "BW average"},
		{"fi_pingpong", "-p verbs -e msg -I 20 -S 4096", "usec/xfer"},
	} {
		t.Run(c.tool, func(t *testing.T) {
			testenv.Need(t, c.tool)
			const script = `%[1]s %[2]s & until ss -Hltn | grep -q .; do sleep 0.2; done; %[1]s %[2]s 192.0.2.1 && wait $!`
			job := traced(t, "sh", "-c", fmt.Sprintf(script, c.tool, c.flags))
			wantText(t, job.run(0), c.prints)
			r := job.report()
			wantQuiet(t, r, analyzer.Undecided)
			ends := 0
			for _, p := range r.Processes {
				if u := p.Kinds["mr"]; p.Command == c.tool && u.Acquired > 0 && u.Live == 0 && u.Watched == "probes" {
					ends++
				}
			}
			if ends != 2 {
				t.Errorf("want a server and a client that register and release; got %+v", r.Processes)
			}
		})
	}
}
