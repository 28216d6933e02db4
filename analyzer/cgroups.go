package analyzer

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// A cgroup is charged for memory that is in no process's resident size. It
// can also hold processes that are not traced, so it takes more to count.
const (
	smallestSharedRise = 4 << 20
	smallestGroupRise  = 32 << 20
)

// addCgroup takes the host holdings of a cgroup's processes. Those in none have the machine's samples.
func (a *Analyzer) addCgroup(t *replayed, id trace.ID, members []*holding) {
	samples, whose := t.CgroupSamples(id), "The machine's"
	if id != 0 {
		whose = fmt.Sprintf("The cgroup %s's", t.Cgroups[id].Path)
		a.listCgroup(t, id)
	}
	end := slices.MaxFunc(members, func(a, b *holding) int { return int(a.end - b.end) }).end
	beyond := func(metric trace.Metric, least int64) *climb {
		k := sampledClimb(samples[metric], least, end)
		if k == nil {
			return nil
		}
		rise := k.rise
		for _, h := range members {
			own := h.process.Samples[metric]
			k.rise -= own.Since(k.from).Peak().Bytes - own.At(k.from).Bytes
		}
		if k.rise < max(rise/2, least) {
			return nil
		}
		return k
	}
	report := func(o observation, suspects []*holding) {
		o.sharedBy = t.Header.Host + " " + whose
		for _, h := range suspects {
			if h.end >= o.trend.to-o.trend.span()/4 && h.start <= o.trend.from+o.trend.span()/2 {
				h.found = append(h.found, o)
			}
		}
	}

	if k := beyond(trace.MetricShared, smallestSharedRise); k != nil {
		rose := fmt.Sprintf("%s shared memory rose steadily by %s in %s, beyond what the traced processes have mapped", whose, units.Bytes(k.rise), units.Duration(k.span()))
		// With a limit it can end the job, whoever is to blame.
		suspects := writersOf(k, members)
		if limit, _ := samples.Latest(trace.MetricMemoryLimit); len(suspects) == 0 && id != 0 && limit > 0 {
			suspects = members
		} else if len(suspects) == 0 {
			a.warnings.add(rose + "; they wrote too little for that, so it seems to be another process's")
		}
		report(unexplained("shared-memory", k, trace.Amount{Bytes: k.rise}, rose+". Files in /dev/shm or another tmpfs count there.",
			"Look for files that pile up (`du /dev/shm`, `df -t tmpfs`) and for segments that are never removed (`ipcs -m`)."), suspects)
	}
	// With version 1 it includes the cache of file names, which gives way under pressure.
	if k := beyond(trace.MetricKernel, smallestGroupRise); k != nil && t.Cgroups[id].Version == 2 {
		report(unexplained("kernel-memory", k, trace.Amount{Bytes: k.rise},
			fmt.Sprintf("%s kernel memory rose steadily by %s in %s.", whose, units.Bytes(k.rise), units.Duration(k.span())),
			"Look for sockets, pipes, threads or mappings that pile up; the cgroup's memory.stat says which."), members)
	} else if k != nil {
		a.warnings.add(fmt.Sprintf("the kernel memory of the cgroup %s grows by %s/s; that can be its cache of file names, which gives way under pressure",
			t.Cgroups[id].Path, units.Bytes(int64(float64(k.rise)/k.span().Seconds()))))
	}
	if k := beyond(trace.MetricAnonymous, smallestGroupRise); k != nil &&
		!slices.ContainsFunc(members, func(h *holding) bool { return h.trend() == Grows }) {
		a.warnings.add(fmt.Sprintf("the cgroup %s on %s grows in processes that this trace does not have", t.Cgroups[id].Path, t.Header.Host))
	}
}

// writersOf returns the processes that have written, or mapped shared, enough between them for a climb.
func writersOf(k *climb, members []*holding) (writers []*holding) {
	amounts, total := map[*holding]int64{}, int64(0)
	for _, h := range members {
		for _, metric := range []trace.Metric{trace.MetricWritten, trace.MetricFallocated} {
			before, _ := h.process.Samples.Near(metric, k.from)
			amounts[h] += h.process.Samples[metric].Last().Bytes - before
		}
		for _, site := range h.Sites() {
			if site.Flags&trace.FlagShared != 0 {
				amounts[h] += site.Acquired.Bytes - site.Live.Bytes
			}
		}
		// Without probes, what is mapped and unmapped between two samples is not seen.
		if total += amounts[h]; h.trace.Header.Sampled {
			total += k.rise
		}
	}
	for _, h := range members {
		if 4*total >= k.rise && (4*amounts[h]*int64(len(members)) >= k.rise || h.trace.Header.Sampled) {
			writers = append(writers, h)
		}
	}
	return writers
}

func (a *Analyzer) listCgroup(t *replayed, id trace.ID) {
	samples := t.CgroupSamples(id)
	c := Cgroup{Host: t.Header.Host, Path: t.Cgroups[id].Path, Version: int(t.Cgroups[id].Version), Totals: totalsOf(samples, t.Now, false)}
	if limit, _ := samples.Latest(trace.MetricMemoryLimit); limit > 0 {
		c.LimitBytes = limit
	}
	if key := c.Host + " " + c.Path; !a.cgroups[key] {
		a.cgroups[key], a.report.Cgroups = true, append(a.report.Cgroups, c)
	}
}

var totalNames = map[trace.Metric]string{
	trace.MetricAnonymous: "anonymous", trace.MetricShared: "shared", trace.MetricCached: "cached", trace.MetricKernel: "kernel",
	trace.MetricPinned: "pinned", trace.MetricRegions: "regions",
	trace.MetricQueuePairs: "queue_pairs", trace.MetricCompletionQueues: "completion_queues", trace.MetricDomains: "domains",
}

func totalsOf(samples ledger.Samples, end time.Duration, isProcess bool) map[string]Total {
	totals := map[string]Total{}
	for metric, name := range totalNames {
		history, least := samples[metric], int64(1)
		if len(history) == 0 {
			continue
		} else if metric == trace.MetricAnonymous || metric == trace.MetricShared || metric == trace.MetricCached || metric == trace.MetricKernel {
			if least = smallestSharedRise; isProcess {
				least = smallestResidentRise
			}
		}
		total := Total{First: history[0].Low.Bytes, Last: history.Last().Bytes, Peak: history.Peak().Bytes}
		if k := sampledClimb(history, least, end); k != nil {
			total.PerSecond = float64(k.rise) / k.span().Seconds()
		}
		totals[name] = total
	}
	return totals
}

// wasAtItsLimit reports whether the tracer shared a cgroup that had less left than it would use up in a moment.
func (t *replayed) wasAtItsLimit() bool {
	for id := range t.Cgroups[1:] {
		samples := t.CgroupSamples(trace.ID(id + 1))
		room := samples[trace.MetricHeadroom]
		pace := room.At(t.Now-time.Second).Bytes - room.Last().Bytes
		if t.Header.Launch.SharesLimit && len(room) > 0 && room.Last().Bytes <= max(samples[trace.MetricMemoryLimit].Last().Bytes/10, 2*pace) {
			return true
		}
	}
	return false
}
