package analyzer

import (
	"cmp"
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
	trace      *replayed
	process    *ledger.Process
	reported   *Process
	start, end time.Duration
	found      []observation
	keys       map[trace.ID]string // see origins
}

// rules judge a holding. Each sees what the ones before it have found.
var rules = []func(*holding, []observation) []observation{
	growth, heapGrowth, freedWhileRegistered, ipcOutlivesOwner, hiddenReference, duplicate, unreleased,
	failedAcquire, failedRelease, unexplainedOnGPU, unexplainedOnAdapter,
}

func (a *Analyzer) addProcesses(t *replayed) {
	var all [][]*holding
	members := map[trace.ID][]*holding{}
	for i, p := range t.reportedProcesses() {
		holdings := judgeProcess(t, p, len(a.report.Processes)+i)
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

func judgeProcess(t *replayed, p *ledger.Process, id int) (holdings []*holding) {
	start, end := max(p.Time, t.Start), t.End(p)
	process := &Process{
		ID: id, Host: t.Header.Host, PID: int(p.PID), Command: p.Command, Job: jobenv.Job(p.Environment), Rank: jobenv.Rank(p.Environment),
		Seconds: max(end-start, 0).Round(time.Millisecond).Seconds(), Kinds: map[string]Usage{}, Totals: totalsOf(p.Samples, end, true),
	}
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
	explained := explainedRate(holdings)
	host.residentGrowth(explained)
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
	heap := ofKind(holdings, trace.KindHeap)
	for _, h := range holdings {
		usage := h.usage()
		if h.Kind == trace.KindHeap { // which comes after KindHost, and is the better account of it
			usage.Trend = graver(usage.Trend, process.Kinds[h.Kind.String()].Trend)
			a.report.HeapCalls += h.Acquired + h.Released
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

// addSites can leave out the memory under the allocator, if that has sites of its own.
func (a *Analyzer) addSites(h *holding, observations []*observation, withoutAllocator bool) {
	// A troubled site's objects are also in the sound one of their stack and device.
	keyOf := func(site *ledger.Site) [3]trace.ID { return [3]trace.ID{site.Stack, site.Device, trace.ID(site.Flags)} }
	leaked := map[[3]trace.ID]trace.Amount{}
	for _, o := range observations {
		shares := map[[3]trace.ID]trace.Amount{}
		for site, share := range o.shares {
			key := keyOf(site)
			if shares[key] = shares[key].Plus(share); o.verdict == Leak && shares[key].Count >= leaked[key].Count {
				leaked[key] = shares[key]
			}
		}
	}
	for _, site := range h.Sites() {
		info := h.infoOf(site)
		if withoutAllocator && (isHeap(site) || info.viaAllocator) && leaked[keyOf(site)] == (trace.Amount{}) {
			continue
		}
		inUse := h.trace.inUse[site]
		switch a.options.InUseAt {
		case AtPeak:
			inUse = site.AtPeak
		case AtEnd:
			inUse = site.Live
		}
		cut := h.trace.Stacks[site.Stack].End.Reason()
		if cut != "" {
			a.report.CutStacks += site.Acquired.Count
			a.warnings.addFor(h.reported, "some stacks are cut short: "+cut)
		}
		a.report.Sites = append(a.report.Sites, Site{
			Process: h.reported.ID, Kind: h.Kind.String(), Device: h.trace.Devices[site.Device].Name, Library: cmp.Or(info.owner, unknownOwner),
			Stack: h.trace.stack(site.Stack), StackCut: cut, Sampled: isHeap(site),
			Acquired: Amount(site.Acquired), InUse: Amount(inUse), Leaked: Amount(leaked[keyOf(site)]),
		})
	}
}
