package merge

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// location says where an observation was made.
type location struct {
	header      *trace.Header
	node        *sites.Node
	process     *sites.Process
	account     *sites.Account
	entry       *Process
	heapMethod  rules.Method // of the process
	drawsCurves bool
}

// isOfLibrary reports whether the account is of the blocks that the preloaded library has sampled.
func (at location) isOfLibrary() bool {
	return at.account.Kind == trace.KindHeap && at.heapMethod == rules.MethodPreload
}

// findings joins the observations of one site, across its callers and a job's processes.
type findings struct {
	order []*joined
	byKey map[findingKey]*joined
}

type findingKey struct {
	job, rule, kind     string
	cause               string
	unexplained, reason string
	verdict             verdict.Verdict
	// Suspects are findings of their own, so that they neither dilute a confirmed one nor pass for it.
	isUnconfirmed bool
}

// joined is a finding that may get more observations.
type joined struct {
	Finding
	// The evidence and the stacks are from the largest observation, but a heap's blocks come before its steps.
	// Witness is its process, or nil if it is about what several share.
	witness  *Process
	largest  trace.Amount
	estimate estimate

	callers map[string]*Caller // by sites.Account.KeyOf
	counted map[string]bool    // by rules.Observation.SharedBy
	byRank  map[int]int64      // bytes
	demands demands
	rates   rates
	links   []*link
}

// link collects the findings of the observations that share one of a process's link numbers.
type link struct{ findings []*joined }

// add takes an observation. Links are those of its process so far, or nil if it is to have none.
func (fs *findings) add(at location, o *rules.Observation, links map[int]*link) {
	f := fs.findingFor(at, o)
	rank := at.entry.Rank
	f.Processes = append(f.Processes, at.entry.ID)
	if rank != nil {
		f.Ranks = append(f.Ranks, *rank)
	}
	if o.SharedBy != "" {
		if f.counted[o.SharedBy] {
			return
		}
		f.counted[o.SharedBy] = true
	}

	amount := o.Amount()
	if f.isBetterWitness(o) {
		f.takeWitness(at, o)
	}
	if rank != nil {
		f.byRank[*rank] += amount.Bytes
	}
	f.Amount = f.Amount.Plus(amount)
	f.estimate.add(o)
	f.Sampled = f.Sampled || o.Sampled || o.Method == rules.MethodPreload
	f.rates.add(at.header.TraceID, o)
	lead := o.Stack()
	for _, site := range o.Sites {
		f.addDevice(at.node.Devices[site.Device].Name)
		stack := site.Stack
		if stack.Key == lead.Key && stack.End == lead.End { // which knows the line to blame
			stack = lead
		}
		f.addCaller(at.account.KeyOf(site.Stack), stack, o.Shares[site])
	}
	if failed := o.Failed; failed != nil {
		f.addDevice(at.node.Devices[failed.Device].Name)
		if failed.Stack != stacks.None {
			f.addCaller(at.account.KeyOf(failed.Stack), failed.Stack, amount)
		}
	}
	for _, d := range demandsOf(at, o) {
		f.demands.add(d)
	}
	if links != nil {
		f.addLinks(o.Links, links)
	}
}

// keysOf returns the keys of the findings that an observation may join, the best first.
func keysOf(at location, o *rules.Observation) []findingKey {
	stack := o.Stack()
	key := findingKey{
		job:           at.entry.Job,
		rule:          o.Rule,
		kind:          at.account.Kind.String(),
		cause:         stack.Cause,
		unexplained:   o.UnexplainedName(),
		verdict:       o.Verdict,
		isUnconfirmed: o.Unconfirmed,
	}
	if o.Failed != nil {
		key.reason = o.Failed.Reason
	}
	if o.Cache != "" {
		key.cause = o.Cache
		return []findingKey{key}
	}
	if o.Unconfirmed && stack.IsInterpreters { // which of an interpreter's functions finds them full is chance
		key.cause = "arenas"
	}
	causes := o.Lines
	if isPool := stack.Store != nil && stack.Store.IsPool(); len(causes) == 0 || isPool {
		causes = append(slices.Clip(causes), key.cause)
	}
	// A sample blames a function. Where its blocks were followed, the same leak is known by its line.
	if len(o.Lines) == 0 && countsSteps(o) && !o.Unconfirmed && stack.Allocation >= 0 {
		causes = append(causes, stacks.SourceKey(stack.Frames[stack.Allocation:stack.Allocation+1]))
	}
	keys := make([]findingKey, len(causes))
	for i, cause := range causes {
		keys[i] = key
		keys[i].cause = cause
	}
	return keys
}

func (fs *findings) findingFor(at location, o *rules.Observation) *joined {
	keys := keysOf(at, o)
	var f *joined
	for _, key := range keys {
		f = cmp.Or(f, fs.byKey[key])
	}
	if f == nil {
		f = newJoined(at, o)
		fs.order = append(fs.order, f)
	}
	if fs.byKey == nil {
		fs.byKey = map[findingKey]*joined{}
	}
	for _, key := range keys {
		if fs.byKey[key] == nil {
			fs.byKey[key] = f
			fs.linkVerdicts(key)
		}
	}
	return f
}

// linkVerdicts joins a leak to the same growth in the ranks where it is not clear yet.
func (fs *findings) linkVerdicts(key findingKey) {
	key.verdict = verdict.Leak
	leak := fs.byKey[key]
	key.verdict = verdict.Undecided
	if doubt := fs.byKey[key]; leak != nil && doubt != nil {
		l := &link{findings: []*joined{leak, doubt}}
		leak.links = append(leak.links, l)
		doubt.links = append(doubt.links, l)
	}
}

func newJoined(at location, o *rules.Observation) *joined {
	return &joined{
		Finding: Finding{
			Rule:        o.Rule,
			Verdict:     o.Verdict,
			Kind:        at.account.Kind.String(),
			Unexplained: o.UnexplainedName(),
			Cache:       o.Cache,
			Unconfirmed: o.Unconfirmed,
		},
		callers: map[string]*Caller{},
		counted: map[string]bool{},
		byRank:  map[int]int64{},
		demands: demands{},
		rates:   rates{},
	}
}

func (f *joined) isBetterWitness(o *rules.Observation) bool {
	if f.Stack == nil {
		return true
	}
	if hasBlocks(o.Method) != hasBlocks(f.HeapMethod) {
		return hasBlocks(o.Method)
	}
	return sites.CompareAmounts(o.Amount(), f.largest) > 0
}

func (f *joined) takeWitness(at location, o *rules.Observation) {
	f.largest = o.Amount()
	f.witness = at.entry
	if o.SharedBy != "" {
		f.witness = nil
	}
	f.Evidence = o.Evidence
	f.Advice = o.Advice
	f.Settings = o.Settings
	f.HeapMethod = o.Method
	f.SuspectsLibrary = o.SuspectsLibrary && !o.Unconfirmed
	f.Objects, f.ReleaseCall = "", ""
	if o.Unreleased != nil && !o.Unconfirmed {
		f.Objects, f.ReleaseCall = o.Unreleased.Title, o.Unreleased.Release
	}
	if o.Unconfirmed {
		c := confirmationOf(at, o)
		f.ConfirmWith = c.command
		f.Advice = adviceOnSuspect(o, c)
		f.Settings = nil
	}

	stack := o.Stack()
	f.Stack = stack.Info
	f.StackEnd = stack.End
	f.LibraryVersion = stack.VersionOf(stack.Owner)
	f.OtherStack = o.OtherStack().Info
	f.OtherParty = ""
	if len(f.OtherStack.Frames) > 0 {
		f.OtherParty = cmp.Or(o.OtherParty, "The memory was allocated here:")
	}
	if at.drawsCurves && o.IsSuspect() {
		f.Curve = draw(sizeOfFinding(o, at.account, at.process, at.node), at.account.Period)
		f.Ages = agesOf(o, at.account.Period)
	}
}

func (f *joined) addDevice(name string) {
	if name != "" && !slices.Contains(f.Devices, name) {
		f.Devices = append(f.Devices, name)
	}
}

func (f *joined) addCaller(key string, stack *stacks.Stack, share trace.Amount) {
	if share == (trace.Amount{}) {
		return
	}
	c := f.callers[key]
	if c == nil {
		c = &Caller{Stack: stacks.None.Info}
		f.callers[key] = c
	}
	if len(stack.Frames) > len(c.Stack.Frames) { // one that was cut short is the start of another
		c.Stack = stack.Info
	}
	c.Amount = c.Amount.Plus(share)
}

func (f *joined) addLinks(numbers []int, links map[int]*link) {
	for _, number := range numbers {
		if links[number] == nil {
			links[number] = &link{}
		}
		l := links[number]
		l.findings = append(l.findings, f)
		f.links = append(f.links, l)
	}
}

// finish returns the finding as it stands, without its links.
func (f *joined) finish() Finding {
	r := f.Finding
	r.Processes = sortedSet(r.Processes)
	r.Ranks = sortedSet(r.Ranks)
	r.Devices = sortedSet(r.Devices)
	if len(r.Processes) > 1 && f.witness != nil {
		r.Evidence = nameOfWitness(f.witness) + ": " + r.Evidence
	}
	r.Spread, r.Outliers = spreadOf(f.byRank, 1)
	r.Callers = f.rankedCallers()
	f.estimate.settle(&r)

	rate, overlap := f.rates.together()
	r.BytesPerSecond = rate
	if d, exists := f.demands.nearest(overlap); exists {
		r.Limit = string(d.limit)
		r.LimitValue = d.value
		r.SecondsToLimit = math.Round(d.secondsLeft()*10) / 10
	}
	return r
}

func nameOfWitness(p *Process) string {
	if p.Rank != nil {
		return fmt.Sprintf("Rank %d", *p.Rank)
	}
	return fmt.Sprintf("Pid %d", p.PID)
}

// rankedCallers returns them with their shares, heaviest first.
func (f *joined) rankedCallers() (callers []Caller) {
	var all trace.Amount
	for _, c := range f.callers {
		all = all.Plus(c.Amount)
	}
	for _, key := range slices.Sorted(maps.Keys(f.callers)) {
		c := *f.callers[key]
		share := float64(c.Amount.Count) / float64(max(all.Count, 1))
		if all.Bytes > 0 {
			share = float64(c.Amount.Bytes) / float64(all.Bytes)
		}
		c.Share = math.Round(share*1e4) / 1e4
		callers = append(callers, c)
	}
	slices.SortStableFunc(callers, func(a, b Caller) int { return sites.CompareAmounts(b.Amount, a.Amount) })
	return callers
}

func sortedSet[T cmp.Ordered](items []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}
