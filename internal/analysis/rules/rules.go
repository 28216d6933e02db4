// Package rules is the fourth stage of the analysis. It applies the table of rules to
// each account of a trace, and gives observations: findings in one process.
//
// table.go has the rules, each of which has a file of its own. unexplained.go has the
// table of what can grow with no call to explain it, and counts.go its rows for threads, descriptors and their like.
// lines.go regroups what has been found by the user's lines, and advice.go says what to change.
package rules

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Trace is a trace with what the rules have found in it.
type Trace struct {
	*sites.Trace
	// Judged has an entry for each of the trace's processes.
	Judged []*Process
	// Warnings are about growth that is not the traced processes', or need not be.
	Warnings []string
}

// Process is a process with what the rules have found in it.
type Process struct {
	*sites.Process
	// Judged has an entry for each of the process's accounts.
	Judged []*Account
	// Totals sums up the kernel's figures for it.
	Totals map[string]growth.Total

	linker linker
}

// Account is an account with what the rules have found in it.
type Account struct {
	*sites.Account
	Found []Observation
	// Status sums up what was found.
	Status Status
	// IsTooShort says that the memory might have been piling up, for all that so short a trace can show.
	IsTooShort bool
	// HeapMethod says how the process's heap was seen, if at all. Only the account of host memory has one.
	HeapMethod Method

	// growsWithOthers is of host memory that grows as part of other kinds' findings.
	growsWithOthers bool
	judge           *growth.Judge
}

// Account returns the process's account of a kind. It is nil only for a kind that is not among trace.Kinds.
func (p *Process) Account(kind trace.Kind) *Account {
	for _, a := range p.Judged {
		if a.Kind == kind {
			return a
		}
	}
	return nil
}

// Apply judges a trace. Different traces can be judged side by side.
func Apply(t *sites.Trace) *Trace {
	result := &Trace{Trace: t}
	for _, p := range t.Processes {
		result.Judged = append(result.Judged, judgeProcess(p, t.Node, t.Heaps))
	}
	result.Warnings = judgeCgroups(t.Node.Host, t.Cgroups, result.Judged)
	launches := launchesOf(t.Processes)
	judgeJob(t, result.Judged, launches)
	makerLeaks := slices.ContainsFunc(result.Judged, piledUpSegments)
	for _, p := range result.Judged {
		judgeCounts(p, t.Node, launches, makerLeaks)
		judgeCaches(p)
		blameLines(p)
		describeMemoryBehind(p)
		for _, a := range p.Judged {
			a.Status = statusOf(a)
			adviseOnDoubts(a, p.Process)
		}
	}
	return result
}

func judgeProcess(p *sites.Process, node *sites.Node, heaps []*sites.SampledHeap) *Process {
	result := &Process{Process: p, Totals: growth.Summarize(p.Samples, growth.SmallestResidentRise, p.End)}
	var preloaded *preloadedHeap
	for _, a := range p.Accounts {
		in := input{account: a, process: p, node: node, growth: growth.NewJudge(p, a)}
		judged := &Account{Account: a, Found: judgeAccount(in), IsTooShort: isTooShort(p, a), judge: in.growth}
		result.Judged = append(result.Judged, judged)
		if a.Preloaded {
			preloaded = &preloadedHeap{Account: judged}
		}
	}

	// One cause can show in several kinds of memory, since they overlap.
	host := result.Account(trace.KindHost)
	host.HeapMethod = heapMethodOf(p)
	if preloaded != nil {
		preloaded.takeSteps(host)
		preloaded.findMappings(host)
	}
	judgeResident(result, preloaded)
	blameHeap(p, host, heaps)
	if heap := result.Account(trace.KindHeap); heap != nil && preloaded == nil {
		preferExact(host, heap)
	}
	result.linker.linkAll(result.Judged)
	return result
}

func judgeAccount(in input) (found []Observation) {
	for _, rule := range table {
		if rule.check != nil && rule.appliesTo(in.account.Kind) {
			found = rule.check(in, found)
		}
	}
	for i := range unexplainedTable {
		if row := &unexplainedTable[i]; row.find != nil && row.kind == in.account.Kind {
			found = row.find(row, in.process, found)
		}
	}
	if in.process.HasOnlyTotals() {
		describeWithoutProbes(in.account, in.process, found)
	}
	return found
}
