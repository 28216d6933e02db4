package analyzer

import (
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// reportedProcesses leaves out a program that did next to nothing before it exec'd another.
func (t *replayed) reportedProcesses() []*ledger.Process {
	return slices.DeleteFunc(slices.Clone(t.Processes[1:]), func(p *ledger.Process) bool {
		if p.Exit == nil {
			return false
		}
		for kind, account := range p.Accounts {
			if !kind.IsHost() || account.Peak.Bytes >= smallestJump {
				return p.Exit.Time < t.Start
			}
		}
		return p.Exit.Time < t.Start || p.Exit.Cause == trace.ExitByExec && p.Lost.Total() == 0
	})
}

// holding is one kind of memory in one process, which is what the rules look at.
type holding struct {
	*ledger.Account
	trace           *replayed
	process         *ledger.Process
	reported        *Process
	start, end      time.Duration
	found           []observation
	keys            map[trace.ID]string         // see origins
	groupTrends     map[*ledger.Site]groupTrend // by first site
	spare           [2]spareCurve
	growsWithOthers bool // host memory, as part of other kinds' findings
}

// rules judge a holding. Each sees what the ones before it have found.
var rules = []func(*holding, []observation) []observation{
	growth, heapGrowth, freedWhileRegistered, ipcOutlivesOwner, hiddenReference, duplicate, unreleased,
	failedAcquire, failedRelease, unexplainedOnGPU, unexplainedOnAdapter, withoutProbes,
}

func (a *Analyzer) addProcesses(t *replayed, all [][]*holding) {
	var processes []*ledger.Process
	for _, holdings := range all {
		processes = append(processes, holdings[0].process)
	}
	a.jobs.add(t, processes, len(a.report.Processes) == 0)
	members := map[trace.ID][]*holding{}
	for i, holdings := range all {
		holdings[0].reported.ID, holdings[0].reported.Job = len(a.report.Processes)+i, a.jobs.idOf(processes[i])
		cgroup := t.CgroupOf(processes[i])
		members[cgroup] = append(members[cgroup], ofKind(holdings, trace.KindHost))
	}
	for _, id := range slices.Sorted(maps.Keys(members)) {
		a.addCgroup(t, id, members[id])
	}
	for _, holdings := range all {
		a.addProcess(holdings)
	}
}

func ofKind(holdings []*holding, kind trace.Kind) *holding {
	if i := slices.IndexFunc(holdings, func(h *holding) bool { return h.Kind == kind }); i >= 0 {
		return holdings[i]
	}
	return nil
}

func judgeProcess(t *replayed, p *ledger.Process) (holdings []*holding) {
	start, end := max(p.Time, t.Start), t.End(p)
	process := &Process{
		Host: t.Header.Host, PID: int(p.PID), Command: p.Command, Rank: jobenv.Rank(p.Environment),
		Seconds: max(end-start, 0).Round(time.Millisecond).Seconds(), Kinds: map[string]Usage{}, Totals: totalsOf(p.Samples, end, true),
	}
	describeEnd(p.Exit, process)
	for _, kind := range set(slices.AppendSeq(trace.Kinds(), maps.Keys(p.Accounts))) {
		h := &holding{Account: p.Accounts[kind], trace: t, process: p, reported: process, start: start, end: end}
		if window := p.HeapWindow; kind == trace.KindHeap && window != nil {
			h.start, h.end = max(start, window.From), min(end, window.To)
		}
		if h.Account == nil {
			h.Account = &ledger.Account{Totals: trace.Totals{Kind: kind}}
		}
		for _, rule := range rules {
			h.found = rule(h, h.found)
		}
		holdings = append(holdings, h)
	}
	host := ofKind(holdings, trace.KindHost)
	if t.Header.Sampled {
		host.residentGrowth(0) // where nothing says whose the pages are
	} else {
		host.residentGrowth(explainedRate(holdings))
	}
	if heap := ofKind(holdings, trace.KindHeap); heap != nil {
		preferExact(host, heap)
	}
	link(holdings)
	return holdings
}

func (a *Analyzer) addProcess(holdings []*holding) {
	process := holdings[0].reported
	for _, gap := range holdings[0].process.Gaps {
		if a.warnings.addGap(process, gap); gap.Duration == 0 {
			a.report.Verdict = Undecided
		}
	}
	if process.End == "oom-killed" {
		a.report.Verdict = Undecided
	}
	for _, sample := range holdings[0].process.MallocSamples {
		a.report.HeapCalls += sample.Calls
	}
	heap := ofKind(holdings, trace.KindHeap)
	for _, h := range holdings {
		usage := h.usage()
		if h.Kind == trace.KindHeap { // which comes after KindHost, and is the better account of it
			usage.Trend = graver(usage.Trend, process.Kinds[h.Kind.String()].Trend)
			a.report.HeapCalls += h.Acquired + h.Released
			for _, sample := range h.process.MallocSamples {
				if h.start <= sample.From && sample.To <= h.end {
					a.report.HeapCalls -= sample.Calls
				}
			}
		}
		process.Kinds[h.Kind.String()] = usage
		if h.warn(&a.warnings); h.isTooShort() {
			a.tooShort.addFor(process, tooShortWarning)
		}
		a.addSites(h, a.addFindings(h), heap != nil && h.Kind == trace.KindHost)
	}
	a.report.Processes = append(a.report.Processes, *process)
}

// addFindings returns the observations that are reported.
func (a *Analyzer) addFindings(h *holding) (reported []*observation) {
	for i := range h.found {
		if h.found[i].isPartOfAnother {
			continue
		}
		o := a.suppress(h, &h.found[i])
		if o != nil && o.verdict != Benign && a.base != nil {
			var known *observation
			if known, o = a.base.splitKnown(h, o); known != nil {
				known.links = nil
				a.known.add(h, known)
			}
		}
		if o != nil {
			a.findings.add(h, o)
			reported = append(reported, o)
		}
	}
	return reported
}
