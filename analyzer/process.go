package analyzer

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/jobenv"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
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
	keys            map[trace.ID]string // see origins
	growsWithOthers bool                // host memory, as part of other kinds' findings
}

// rules judge a holding. Each sees what the ones before it have found.
var rules = []func(*holding, []observation) []observation{
	growth, heapGrowth, freedWhileRegistered, ipcOutlivesOwner, hiddenReference, duplicate, unreleased,
	failedAcquire, failedRelease, unexplainedOnGPU, unexplainedOnAdapter, withoutProbes,
}

func (a *Analyzer) addProcesses(t *replayed) {
	var all [][]*holding
	members := map[trace.ID][]*holding{}
	processes := t.reportedProcesses()
	a.jobs.add(t, processes, len(a.report.Processes) == 0)
	for i, p := range processes {
		holdings := judgeProcess(t, p, len(a.report.Processes)+i, a.jobs.idOf(p))
		all, members[t.CgroupOf(p)] = append(all, holdings), append(members[t.CgroupOf(p)], ofKind(holdings, trace.KindHost))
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

func judgeProcess(t *replayed, p *ledger.Process, id int, job string) (holdings []*holding) {
	start, end := max(p.Time, t.Start), t.End(p)
	process := &Process{
		ID: id, Host: t.Header.Host, PID: int(p.PID), Command: p.Command, Job: job, Rank: jobenv.Rank(p.Environment),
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
			a.report.Verdict = Undecided
			a.warnings.addFor(process, fmt.Sprintf("traced for under %s, which is too short to tell a slow leak from none", units.Duration(shortestLeak.Round(time.Second))))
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
