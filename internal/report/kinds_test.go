package report

import (
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// fixKinds hides the kinds after host memory, so that a new row changes no list that a test spells out.
func fixKinds(t *testing.T) {
	before := kinds
	t.Cleanup(func() { kinds = before })
	last := slices.IndexFunc(kinds, kind.isHostMemory)
	kinds = slices.Clone(kinds[:last+1])
}

// addKinds stands for new rows in the table of kinds.
func addKinds(t *testing.T) {
	fixKinds(t)
	kinds = append(kinds,
		kind{&trace.KindInfo{
			Name: "qp", Title: "queue pairs", Noun: "pair", Unit: trace.InObjects, API: trace.APIVerbs,
		}},
		kind{&trace.KindInfo{Name: "array", Title: "CUDA array memory", Noun: "array", API: trace.APICUDA}},
	)
}

// levelReport has one running process, in which every kind was watched and none was used.
func levelReport() *analyzer.Report {
	r := &analyzer.Report{
		Verdict: analyzer.Benign,
		Triage:  map[string]analyzer.Trend{},
		Processes: []analyzer.Process{
			{PID: 7, Command: "app", End: analyzer.EndRunning, Kinds: map[string]analyzer.Usage{}},
		},
	}
	for _, k := range kinds {
		r.Triage[k.Name] = analyzer.Level
	}
	return r
}

func TestNewKindsThatAreIdle(t *testing.T) {
	addKinds(t)
	wantSame(t, "the triage", triage(levelReport()), []paragraph{
		{"level", "No RDMA use was seen: no process loaded libibverbs."},
		{"level", "host memory."},
		{"level", "No CUDA use was seen: no process loaded libcuda."},
	})
}

func TestNewKindsThatLeak(t *testing.T) {
	addKinds(t)
	r := levelReport()
	r.Verdict = analyzer.Leak
	r.Triage["qp"] = analyzer.Grows
	r.Triage["array"] = analyzer.Grows
	r.Processes[0].Kinds["qp"] = analyzer.Usage{Acquired: 30, Live: 30}
	r.Processes[0].Kinds["array"] = analyzer.Usage{Acquired: 2, Live: 2, LiveBytes: 8 * mib, PeakBytes: 8 * mib}
	stack := stackOf("verbs:create connect")
	r.Sites = []analyzer.Site{{Kind: "qp", Stack: stack, SiteFrame: 1, InUse: analyzer.Amount{Count: 30}}}
	r.Findings = []analyzer.Finding{
		{
			Verdict: analyzer.Leak, Kind: "qp", Count: 30, Processes: []int{0}, Stack: stack, OwnFrame: 1, SiteFrame: 1,
			Limit: "max_qp", LimitValue: 100, SecondsToLimit: 70,
		},
		{Verdict: analyzer.Leak, Kind: "array", Count: 2, Bytes: 8 * mib, Processes: []int{0}},
	}

	for _, got := range []string{render(t, fullText, r), render(t, HTML, r)} {
		wantWords(t, got,
			"app.c:1 in connect: queue pairs grow",
			"queue pairs: 30 made, 0 released; 30 pairs held at the end.",
			"The max_qp limit (100 pairs) is reached in about 70 s",
			"None in use: RDMA registrations.",
			"CUDA array memory grows",
			"2 arrays (8 MiB) held at the end; at most 8 MiB in one process.",
		)
		if strings.Contains(got, "use was seen") {
			t.Errorf("RDMA and CUDA are both in use:\n%s", got)
		}
	}
	view := strings.Join(new(Live).View(r, 0, 24), "\n")
	wantWords(t, view, "7 app 0 B - 0 B - 8 MiB - 0", "qp - - 30 app.c:1 in connect")
}
