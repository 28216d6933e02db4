package ledger

import (
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// end leaves what the process held in its accounts, as that is what is reported.
// A job can start tens of thousands of processes, so the rest is let go.
func (p *Process) end(exit *trace.Exit) {
	p.Exit, p.host, p.orphans, p.closesAhead = exit, hostMemory{}, overlaps{}, nil
	for _, a := range p.sortedAccounts() {
		a.copies, a.failureState, a.byStack = copies{}, failureState{}, table[*Site]{}
		for o := range a.Objects() {
			o.slot, o.isCounted = noSlot, false
			if backing := o.backing(); backing != nil && backing.account.process != p {
				o.leaveBacking()
			}
		}
		for _, o := range selected(a.Objects(), func(o *Object) bool { return o.ties != nil && o.ties.sharing != nil }) {
			o.abandonImports(&trace.Event{Time: exit.Time})
		}
		if a.objects.count == 0 {
			a.objects, a.inContext, a.recentContext = table[*Object]{}, nil, nil
		}
		a.HeapHistory = p.trimmed(a.HeapHistory)
		for _, site := range a.sites {
			site.History, site.families = p.trimmed(site.History), [len(site.families)]*family{}
		}
	}
	for metric, history := range p.Samples {
		p.Samples[metric] = p.trimmed(history)
	}
}

// trimmed gives up a history's spare room. With few processes that is not worth a copy.
func (p *Process) trimmed(history History) History {
	const fewProcesses = 16
	if p.ID <= fewProcesses {
		return history
	}
	return slices.Clone(history)
}

func (p *Process) sortedAccounts() (accounts []*Account) {
	for _, kind := range slices.Sorted(maps.Keys(p.Accounts)) {
		accounts = append(accounts, p.Accounts[kind])
	}
	return accounts
}
