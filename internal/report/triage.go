package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// line is a sentence or two under a short label.
type line struct{ Label, Text string }

var trendLabels = map[analyzer.Trend]string{analyzer.Grows: "grows", analyzer.Unclear: "?", analyzer.Level: "level", analyzer.Unwatched: "-"}

// usage is one kind's in all processes.
type usage struct {
	analyzer.Usage
	isUsed, isPartial, isExact, isSampled bool
	errors                                map[string]int64
	onGPU                                 map[string]int64 // the most in one process, by adapter
}

func usageOf(r *analyzer.Report, kinds ...string) *usage {
	t := &usage{errors: map[string]int64{}, onGPU: map[string]int64{}}
	t.PeakBytesByLibrary = map[string]int64{}
	for _, process := range r.Processes {
		for _, kind := range kinds {
			t.add(process.Kinds[kind])
		}
	}
	return t
}

func (t *usage) add(u analyzer.Usage) {
	t.isUsed = t.isUsed || u.Acquired+u.Released+u.Failed+u.BeforeAttach+u.Imported+u.Unexplained > 0
	t.isPartial = t.isPartial || u.Watched == "partial"
	t.isSampled = t.isSampled || u.Watched == "sampled"
	t.isExact = t.isExact || len(u.Libraries) > 0
	t.Acquired += u.Acquired
	t.Released += u.Released
	t.BeforeAttach += u.BeforeAttach
	t.ImplicitlyReleased += u.ImplicitlyReleased
	t.Live += u.Live
	t.LiveBytes += u.LiveBytes - u.ImportedBytes // or the owner's bytes would count twice
	t.OnGPU.PeakBytes = max(t.OnGPU.PeakBytes, u.OnGPU.PeakBytes)
	for device, c := range u.OnGPUByDevice {
		t.onGPU[device] = max(t.onGPU[device], c.PeakBytes)
	}
	if u.PeakBytes > t.PeakBytes {
		t.PeakBytes, t.PeakBytesByLibrary = u.PeakBytes, u.PeakBytesByLibrary
	}
	for _, e := range u.Errors {
		t.errors[e.Function+" with "+e.Name] += e.Count
	}
}

// triage says of every kind of memory whether it grows, is level or was not watched.
func triage(r *analyzer.Report) (lines []line) {
	var unused []string
	kinds := trace.Kinds()
	slices.SortStableFunc(kinds, func(a, b trace.Kind) int {
		order := []analyzer.Trend{analyzer.Grows, analyzer.Unclear, analyzer.Level, analyzer.Unwatched}
		return slices.Index(order, r.Triage[a.String()]) - slices.Index(order, r.Triage[b.String()])
	})
	for _, kind := range kinds {
		name := kind.String()
		t, trend := usageOf(r, name), cmp.Or(r.Triage[name], analyzer.Unwatched)
		isIdle := !t.isUsed && (trend != analyzer.Grows && !hasSuspect(r, name))
		switch {
		case isIdle && kind != trace.KindMR && kind != trace.KindHost:
			unused = append(unused, name)
			continue
		case trend == analyzer.Unwatched:
			lines = append(lines, line{trendLabels[trend], titles[kind] + ": not watched."})
		case isIdle && kind == trace.KindMR && t.isSampled:
			lines = append(lines, t.qualify(trend, "No RDMA use was seen: the kernel listed no region."))
		case isIdle && kind == trace.KindMR:
			lines = append(lines, t.unused(trend, "RDMA", "libibverbs", "registered"))
		default:
			lines = append(lines, t.describe(r, kind, trend))
		}
		if gpu := t.gpuRegistrations(); gpu != "" {
			lines = append(lines, line{"", gpu})
		}
	}
	return append(lines, unusedCUDA(r, unused)...)
}

func hasSuspect(r *analyzer.Report, kind string) bool {
	return slices.ContainsFunc(r.Findings, func(f analyzer.Finding) bool { return f.Kind == kind && f.Verdict != analyzer.Benign })
}

func unusedCUDA(r *analyzer.Report, kinds []string) (lines []line) {
	byTrend := map[analyzer.Trend][]string{}
	for _, kind := range kinds {
		trend := cmp.Or(r.Triage[kind], analyzer.Unwatched)
		byTrend[trend] = append(byTrend[trend], kind)
	}
	for _, trend := range slices.Sorted(maps.Keys(byTrend)) {
		names, t := byTrend[trend], usageOf(r, byTrend[trend]...)
		var words []string
		for _, name := range names {
			words = append(words, kindOf(name).title)
		}
		isAll := len(names) == len(trace.Kinds())-2
		switch {
		case trend == analyzer.Unwatched && isAll:
			lines = append(lines, line{trendLabels[trend], "CUDA memory, dma-buf descriptors and gdrcopy pins: not watched."})
		case trend == analyzer.Unwatched:
			lines = append(lines, line{trendLabels[trend], strings.Join(words, ", ") + ": not watched."})
		case isAll:
			lines = append(lines, t.unused(trend, "CUDA", "libcuda", "allocated"))
		case t.isSampled:
			lines = append(lines, t.qualify(trend, strings.Join(words, ", ")+": by nvidia-smi's total."))
		default:
			lines = append(lines, t.qualify(trend, "None in use: "+strings.Join(words, ", ")+"."))
		}
	}
	return lines
}

// qualify says "level" only of what was really watched.
func (t *usage) qualify(trend analyzer.Trend, text string) line {
	if t.isPartial && trend == analyzer.Level {
		return line{"?", text + " Not everything was seen, though (see the notes)."}
	}
	return line{trendLabels[trend], text}
}

func (t *usage) unused(trend analyzer.Trend, family, library, verb string) line {
	if t.isExact {
		return t.qualify(trend, fmt.Sprintf("No %s use was seen: %s was loaded, but nothing was %s.", family, library, verb))
	}
	return t.qualify(trend, fmt.Sprintf("No %s use was seen: no process loaded %s.", family, library))
}

func (t *usage) describe(r *analyzer.Report, kind trace.Kind, trend analyzer.Trend) line {
	text := titles[kind] + ": "
	if trend == analyzer.Unclear {
		text += "undecided. "
	}
	if kind == trace.KindHost && !t.isExact {
		var resident int64
		for _, p := range r.Processes {
			resident = max(resident, p.Totals["anonymous"].Peak+p.Totals["shared"].Peak)
		}
		if resident > 0 {
			text += fmt.Sprintf("at most %s resident in one process; ", units.Bytes(resident))
		}
		if t.isUsed {
			text += fmt.Sprintf("the traced calls mapped at most %s%s. Heap figures are sampled.", units.Bytes(t.PeakBytes), t.byLibrary())
		}
		return t.qualify(trend, strings.TrimRight(text, ";:. ")+".")
	}
	parts := []string{units.Number(t.Acquired) + " made", units.Number(t.Released) + " released"}
	if t.isSampled && kind != trace.KindHost {
		parts = []string{"sampled", units.Number(t.Acquired) + " seen to come", units.Number(t.Released) + " to go"}
	}
	if t.BeforeAttach > 0 {
		parts = slices.Insert(parts, 0, units.Number(t.BeforeAttach)+" from before")
	}
	if t.ImplicitlyReleased > 0 {
		parts = append(parts, units.Number(t.ImplicitlyReleased)+" freed implicitly")
	}
	held := "none"
	if t.Live > 0 {
		held = units.Count(t.Live, kindOf(kind.String()).noun)
	}
	if t.LiveBytes > 0 {
		held += " (" + units.Bytes(t.LiveBytes) + ")"
	}
	text += fmt.Sprintf("%s; %s held at the end; at most %s in one process%s.", strings.Join(parts, ", "), held, units.Bytes(t.PeakBytes), t.byLibrary())
	if kind == trace.KindHost { // --heap's window is partial by design
		return line{trendLabels[trend], text + " These are malloc's blocks, in the window of --heap."}
	}
	return t.qualify(trend, text)
}

func (t *usage) byLibrary() string {
	const most = 3
	by := t.PeakBytesByLibrary
	names := slices.SortedFunc(maps.Keys(by), func(a, b string) int { return cmp.Or(cmp.Compare(by[b], by[a]), cmp.Compare(a, b)) })
	names = slices.DeleteFunc(names, func(name string) bool { return by[name] < t.PeakBytes/50 })
	if len(names) == 0 || len(names) == 1 && names[0] == "unknown" {
		return ""
	}
	var parts []string
	for _, name := range names[:min(len(names), most)] {
		parts = append(parts, name+" "+percent(by[name], t.PeakBytes))
	}
	return " (" + strings.Join(parts, ", ") + ")"
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(max(whole, 1)))
}

func (t *usage) gpuRegistrations() string {
	if t.OnGPU.PeakBytes == 0 {
		return ""
	}
	text := fmt.Sprintf("GPU memory under them, each byte once: at most %s in one process", units.Bytes(t.OnGPU.PeakBytes))
	for _, device := range slices.Sorted(maps.Keys(t.onGPU)) {
		text += fmt.Sprintf("; %s with %s", units.Bytes(t.onGPU[device]), device)
	}
	return text + "."
}
