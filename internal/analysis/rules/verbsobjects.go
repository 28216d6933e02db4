package rules

import (
	"fmt"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Queue pairs and their like are judged as any object is. This file has what is peculiar to them.

// doubtConnections is for a job that connects to each peer at its first message, which can go on for hours.
func doubtConnections(o *Observation, kind trace.Kind, p *sites.Process) {
	const mostForEachPeer = 8 // as with several rails, and a second lane on each
	peers := peersOf(p)
	if o.Verdict != verdict.Leak || !kind.Has(trace.OfConnections) || o.Amount().Count > mostForEachPeer*peers {
		return
	}
	o.Verdict = verdict.Undecided
	o.Evidence += " " + doubtOfPeers(peers)
	o.Advice = growth.TraceLonger(o.Trend.Span())
}

// callsExplain reports whether probed calls made most of a rise in the kernel's count of some kind.
func callsExplain(p *sites.Process, kind trace.Kind, t *growth.Trend) bool {
	made := p.Account(kind).Sites.History()
	return 2*(made.Peak().Count-made.At(t.From).Count) >= t.Rise
}

// describeMemoryBehind says what the objects that pile up take, as they have no size of their own.
func describeMemoryBehind(p *Process) {
	var objects []*Observation
	for _, a := range p.Judged {
		for _, o := range suspectsIn(a) {
			if a.Kind.IsVerbsObject() && o.Rule == Growth {
				objects = append(objects, o)
			}
		}
	}
	pinned := anyRise(p.Process, trace.MetricUnexplainedPinned)
	for _, o := range objects {
		if o.hostBytes > 0 {
			o.Evidence += fmt.Sprintf(" They take %s of host memory.", units.Bytes(o.hostBytes))
		}
		if pinned != nil {
			o.Evidence += fmt.Sprintf(" VmPin rose by %s beyond what regions pin.", units.Bytes(pinned.Rise))
		}
	}
}

// explainVerbsObject says why one could not be made.
func explainVerbsObject(kind trace.Kind, f *trace.Failure, asked string, node *sites.Node) explanation {
	then := readingsAt(f)
	onAdapter := kind.Info().OnAdapter
	most, _ := node.Devices[f.Device].Samples.Latest(onAdapter.Metric)
	memlock := then[trace.MetricMemlockLimit]
	const roomForQueue = 1 << 20
	switch {
	case f.Error == errTooManyFiles:
		return shortage(asked+". It had reached its limit on open files.", kind.Info().Advice+adviceOnOpenFiles)
	case most > 0 && f.Held.Count >= most/2: // the kernel and other processes have some
		return shortage(
			fmt.Sprintf("%s. The adapter's %s is %s, for all processes together.",
				asked, onAdapter.Attribute, units.Number(most)),
			kind.Info().Advice)
	case f.Error == errNoMemory && memlock >= 0 && then[trace.MetricPinned]+roomForQueue > memlock:
		return shortage(
			fmt.Sprintf("%s. Queues are pinned: it had %s pinned in all, and its own memlock limit is %s.",
				asked, units.Bytes(then[trace.MetricPinned]), units.Bytes(memlock)),
			adviceOnMemlock)
	case f.Error == errNoMemory && onAdapter.Attribute != "":
		return shortage(asked+". Other processes' objects count against the adapter's limit too.",
			"Compare `rdma resource show` with "+onAdapter.Attribute+" in `ibv_devinfo -v`, and read the kernel's log.")
	}
	return noExplanation(asked)
}
