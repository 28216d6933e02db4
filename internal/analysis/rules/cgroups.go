package rules

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The cgroup's kernel and anonymous memory are noisier than its shared memory.
const smallestNoisyRise = 32 << 20

// cgroupMembers is a cgroup, or the machine, with the traced processes in it. There is at least one.
type cgroupMembers struct {
	*sites.Cgroup
	host    string
	members []*Process
}

// judgeCgroups looks for growth that is in no traced process's own
// figures. It gives observations to those that may be to blame, and returns warnings.
func judgeCgroups(host string, cgroups []*sites.Cgroup, processes []*Process) (warnings []string) {
	members := map[*sites.Cgroup][]*Process{}
	for _, p := range processes {
		members[p.Cgroup] = append(members[p.Cgroup], p)
	}
	for _, cgroup := range cgroups {
		if len(members[cgroup]) == 0 {
			continue
		}
		c := cgroupMembers{Cgroup: cgroup, host: host, members: members[cgroup]}
		c.countSharedPagesOnce()
		for _, judge := range []func() string{c.judgeShared, c.judgeKernel, c.judgeAnonymous} {
			if warning := judge(); warning != "" {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

// countSharedPagesOnce is for rises in resident size that no call explains. A shared page is
// in that of each process that touches it, so together they get no more than the cgroup gained.
func (c cgroupMembers) countSharedPagesOnce() {
	riseOf := func(samples ledger.Samples, t *growth.Trend) int64 {
		shared := samples[trace.MetricShared]
		return shared.Since(t.From).Peak().Bytes - shared.At(t.From).Bytes
	}
	shared := map[*Observation]int64{}
	var sum, whole int64
	for _, p := range c.members {
		for _, o := range suspectsIn(p.Account(trace.KindHost)) {
			if o.UnexplainedName() == firstTouch {
				shared[o] = min(riseOf(p.Samples, o.Trend), o.Unattributed.Bytes)
				sum += shared[o]
				whole = max(whole, riseOf(c.Samples, o.Trend))
				if c.hasStrangers(o.Trend) { // who may have freed as much
					whole = max(whole, shared[o])
				}
			}
		}
	}
	if sum <= whole || len(c.Samples[trace.MetricShared]) == 0 {
		return
	}
	for o, bytes := range shared {
		o.Unattributed.Bytes -= bytes - shareOf(bytes, whole, sum)
		o.Rate = growth.RateOf(o.Unattributed, o.Trend.Span())
	}
	for _, p := range c.members {
		host := p.Account(trace.KindHost)
		host.Found = slices.DeleteFunc(host.Found, func(o Observation) bool {
			isSmall := o.Unattributed.Bytes*int64(len(shared)) < growth.SmallestResidentRise
			return o.UnexplainedName() == firstTouch && isSmall
		})
	}
}

func (c cgroupMembers) judgeShared() (warning string) {
	t := c.beyondMembers(trace.MetricShared, growth.SmallestCgroupRise)
	if t == nil {
		return ""
	}
	rose := fmt.Sprintf("%s shared memory rose steadily by %s in %s, beyond what the traced processes have mapped",
		c.whose(), units.Bytes(t.Rise), units.Duration(t.Span()))
	suspects := writersOf(t, c.members)
	// Without probes, what is mapped and unmapped between two samples is not seen.
	if c.members[0].Recording.Sampled && !c.hasStrangers(t) {
		suspects = c.members
	}
	if len(suspects) == 0 {
		limit, _ := c.Samples.Latest(trace.MetricMemoryLimit)
		if c.IsMachine || limit <= 0 {
			return rose + "; they wrote too little for that, so it seems to be another process's"
		}
		suspects = c.members // with a limit it can end the job, whoever is to blame
	}
	c.blame(suspects, sharedMemory, t, rose+". Files in /dev/shm or another tmpfs count there.")
	return ""
}

func (c cgroupMembers) judgeKernel() (warning string) {
	t := c.beyondMembers(trace.MetricKernel, smallestNoisyRise)
	if t == nil {
		return ""
	}
	if c.Version != 2 {
		return fmt.Sprintf("the kernel memory of the cgroup %s grows by %s/s; "+
			"that can be its cache of file names, which gives way under pressure",
			c.Path, units.Bytes(int64(float64(t.Rise)/t.Span().Seconds())))
	}
	c.blame(c.members, kernelMemory, t, fmt.Sprintf("%s kernel memory rose steadily by %s in %s.",
		c.whose(), units.Bytes(t.Rise), units.Duration(t.Span())))
	return ""
}

func (c cgroupMembers) judgeAnonymous() (warning string) {
	grows := func(p *Process) bool { return statusOf(p.Account(trace.KindHost)) == Grows }
	if c.beyondMembers(trace.MetricAnonymous, smallestNoisyRise) == nil || slices.ContainsFunc(c.members, grows) {
		return ""
	}
	return fmt.Sprintf("the cgroup %s on %s grows in processes that this trace does not have", c.Path, c.host)
}

func (c cgroupMembers) whose() string {
	if c.IsMachine {
		return "The machine's"
	}
	return fmt.Sprintf("The cgroup %s's", c.Path)
}

// beyondMembers returns the trend in a metric, less the members' own rise. It is nil if little is left.
func (c cgroupMembers) beyondMembers(metric trace.Metric, least int64) *growth.Trend {
	end := c.members[0].End
	for _, p := range c.members {
		end = max(end, p.End)
	}
	t := growth.TotalTrend(c.Samples[metric], least, end)
	if t == nil {
		return nil
	}
	whole := t.Rise
	for _, p := range c.members {
		own := p.Samples[metric]
		t.Rise -= own.Since(t.From).Peak().Bytes - own.At(t.From).Bytes
	}
	if t.Rise < max(whole/2, least) {
		return nil
	}
	return t
}

// hasStrangers reports whether the cgroup had much anonymous memory that was not its members' in a
// trend, as on a shared node. The tracer has some too.
func (c cgroupMembers) hasStrangers(t *growth.Trend) bool {
	all := c.Samples[trace.MetricAnonymous].Since(t.From).Peak().Bytes
	var own int64
	for _, p := range c.members {
		own += p.Samples[trace.MetricAnonymous].Peak().Bytes
	}
	return all > 2*own+smallestNoisyRise
}

// blame gives one observation to each of the suspects that was there for most of a trend.
func (c cgroupMembers) blame(suspects []*Process, what string, t *growth.Trend, evidence string) {
	o := unexplainedNamed(what).observe(t, trace.Amount{Bytes: t.Rise}, evidence)
	o.SharedBy = c.host + " " + c.whose()
	for _, p := range suspects {
		if p.Start <= t.From+t.Span()/2 && p.End >= t.To-t.Span()/4 {
			host := p.Account(trace.KindHost)
			host.Found = append(host.Found, o)
		}
	}
}

// writersOf returns the processes that have written, or mapped shared, enough between them for a trend.
func writersOf(t *growth.Trend, members []*Process) (writers []*Process) {
	var total int64
	for _, p := range members {
		written := writtenSince(p, t)
		total += written
		if 4*written*int64(len(members)) >= t.Rise {
			writers = append(writers, p)
		}
	}
	if 4*total < t.Rise {
		return nil
	}
	return writers
}

// writtenSince is how much shared memory a process can have left behind since a trend began.
func writtenSince(p *Process, t *growth.Trend) (bytes int64) {
	for _, metric := range []trace.Metric{trace.MetricWritten, trace.MetricFallocated} {
		before, _ := p.Samples.Near(metric, t.From)
		bytes += p.Samples[metric].Last().Bytes - before
	}
	for _, site := range p.Account(trace.KindHost).Sites {
		// The segments that MPI maps at its start and unmaps at its end can't have made a steady rise.
		_, later := site.History.Split(t.From + t.Span()/4)
		isBusyMidway := site.Acquired.Count >= growth.FewSteps && len(later) > 0 && later[0].From < t.To-t.Span()/4
		if site.Flags&trace.FlagShared != 0 && isBusyMidway {
			bytes += site.Acquired.Bytes - site.Live.Bytes
		}
	}
	return bytes
}
