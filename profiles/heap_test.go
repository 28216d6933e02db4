package profiles_test

import (
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/profiles"
)

// reportOnHeap has a confirmed leak in keep, and a suspect in bystander.
func reportOnHeap() *analyzer.Report {
	r := &analyzer.Report{Processes: []analyzer.Process{{Host: "n1", PID: 7}}}
	add := func(function string, f analyzer.Finding) {
		f.Verdict = analyzer.Leak
		f.Kind = analyzer.KindHost
		f.Library = "app"
		f.Sampled = true
		f.Processes = []int{0}
		f.Stack = []analyzer.Frame{{Function: function}}
		f.Callers = []analyzer.Caller{{Count: f.Count, Bytes: f.Bytes, Stack: f.Stack}}
		r.Findings = append(r.Findings, f)
		amount := analyzer.Amount{Count: f.Count, Bytes: f.Bytes}
		r.Sites = append(r.Sites, analyzer.Site{
			Kind: f.Kind, Library: f.Library, Stack: f.Stack, Sampled: true, Unconfirmed: f.Unconfirmed,
			Acquired: amount, InUse: amount, Leaked: amount,
		})
	}
	add("keep", analyzer.Finding{Count: 10, Bytes: 1000, BytesMargin: 80})
	add("bystander", analyzer.Finding{Count: 2, Bytes: 500, Unconfirmed: true, ConfirmWith: "mrtrace run -- ..."})
	return r
}

const (
	confirmedLabels = " map[host:[n1] kind:[host] library:[app] pid:[7] sampled:[true]]"
	suspectLabels   = " map[host:[n1] kind:[host] library:[app] pid:[7] sampled:[true] unconfirmed:[true]]"
	unownedLabels   = " map[host:[n1] kind:[host] library:[unknown] pid:[7] sampled:[true] unconfirmed:[true]]"
)

func TestASuspectsLeakIsChargedToNoFunction(t *testing.T) {
	p := profiles.Build(reportOnHeap(), profiles.Options{})
	wantSame(t, "samples", samplesOf(t, p), []string{
		"keep host [1000 10 1000 10 1000 10]" + confirmedLabels,
		"[unconfirmed] host [0 0 0 0 500 2]" + unownedLabels,
		"bystander host [500 2 500 2 0 0]" + suspectLabels,
	})
	wantSame(t, "comments", p.Comments, []string{
		"the leak in keep is an estimate: 1000 B ± 8%",
		"samples with the label unconfirmed only found a heap or an arena full, and may be innocent; " +
			"to settle it: mrtrace run -- ...",
	})
}

func TestASuspectStaysOneThroughJSON(t *testing.T) {
	wantSame(t, "samples", samplesOf(t, profiles.Build(throughJSON(t, reportOnHeap()), profiles.Options{})), []string{
		"keep host [0 0 0 0 1000 10]" + confirmedLabels,
		"[unconfirmed] host [0 0 0 0 500 2]" + unownedLabels,
	})
}
