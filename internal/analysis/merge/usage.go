package merge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The values of Usage.Watched.
const (
	watchedProbes  = "probes"
	watchedPartial = "partial"
	watchedSampled = "sampled"
	watchedNo      = "no"
)

// OwnerOf names the library, or else the user's module, that a stack's memory is charged to.
func OwnerOf(stack *stacks.Info) string { return cmp.Or(stack.Owner, "unknown") }

func usageOf(a *rules.Account, at location) Usage {
	p := at.process
	u := Usage{
		Kind:               a.Kind.String(),
		Watched:            howWatched(a.Account, p, at.isOfLibrary()),
		HeapMethod:         a.HeapMethod,
		Status:             a.Status,
		Libraries:          a.Coverage.Libraries,
		Acquired:           a.Acquired,
		Released:           a.Released,
		Failed:             a.Failed,
		BeforeAttach:       a.BeforeAttach,
		Imported:           a.Imported,
		ImplicitlyReleased: a.ImplicitlyReleased,
		PossiblyReleased:   a.PossiblyReleased,
		UnknownReleases:    a.UnknownReleases,
		Live:               a.Live,
		Peak:               a.Peak,
		PeakBytesByLibrary: peakByLibrary(a),
		ImportedBytes:      a.ImportedBytes,
		Errors:             errorsOf(a.Account),
		Sizes:              rules.CommonSizes(a.Account),
	}
	if a.Kind == trace.KindMR {
		u.Unexplained = rules.UnexplainedRegions(p)
	}
	u.OnGPU, u.OnGPUByDevice = gpuCoverageOf(a.Account, at.node)
	if at.drawsCurves {
		u.Curve = curveOfKind(a.Account, p, at.node)
	}
	return u
}

func howWatched(a *sites.Account, p *sites.Process, isOfLibrary bool) string {
	endedEarly := a.End < p.End // as the window of --heap can
	switch {
	case !a.Coverage.Watched:
		return watchedNo
	case p.HasOnlyTotals() && !isOfLibrary:
		return watchedSampled
	case a.Coverage.HasGaps || a.Coverage.Lost > 0 || endedEarly:
		return watchedPartial
	case a.Kind == trace.KindHost, isOfLibrary:
		return watchedSampled
	}
	return watchedProbes
}

func peakByLibrary(a *rules.Account) map[string]int64 {
	if len(a.Sites) == 0 {
		return nil
	}
	byLibrary := map[string]int64{}
	charge := func(site *sites.Site, bytes int64) {
		if bytes > 0 {
			byLibrary[OwnerOf(site.Stack.Info)] += bytes
		}
	}
	// A heap's growth moves from the stacks that found it full to those whose blocks stayed.
	var moved sites.Shares
	blamed := sites.Shares{}
	for i := range a.Found {
		if o := &a.Found[i]; o.Charged != nil {
			moved = o.Charged
			maps.Copy(blamed, o.Shares)
		}
	}
	var taken int64
	for _, site := range a.Sites {
		part := min(moved[site].Bytes, site.AtPeak.Bytes)
		taken += part
		charge(site, site.AtPeak.Bytes-part)
	}
	all := float64(max(blamed.Total().Bytes, 1))
	for site, share := range blamed {
		charge(site, int64(float64(taken)*float64(share.Bytes)/all))
	}
	return byLibrary
}

func gpuCoverageOf(a *sites.Account, node *sites.Node) (all Coverage, byDevice map[string]Coverage) {
	for _, peak := range a.GPUPeaks {
		c := Coverage{LiveBytes: a.OnGPU[peak.Device], PeakBytes: peak.Bytes}
		if peak.Device == 0 {
			all = c
			continue
		}
		if byDevice == nil {
			byDevice = map[string]Coverage{}
		}
		byDevice[node.Devices[peak.Device].Name] = c
	}
	return all, byDevice
}

func errorsOf(a *sites.Account) (errors []CallError) {
	for _, f := range a.Failures {
		e := CallError{Function: f.Stack.Function(), Code: int(f.Error), Name: rules.ErrorName(a.Kind, f.Error)}
		i := slices.IndexFunc(errors, func(known CallError) bool {
			return known.Function == e.Function && known.Code == e.Code
		})
		if i < 0 {
			i = len(errors)
			errors = append(errors, e)
		}
		errors[i].Count += f.Count
	}
	return errors
}

// caveatsOf says where an account's counts are not the whole truth.
func caveatsOf(a *sites.Account, p *sites.Process) (texts []string) {
	say := func(count int64, noun, format string) {
		if count > 0 {
			texts = append(texts, fmt.Sprintf(format, units.Count(count, noun)))
		}
	}
	noun := a.Kind.Noun()
	say(a.Unreadable, "call", "an argument of %s could not be read, and is recorded as 0")
	if a.Kind == trace.KindMR {
		say(a.UnknownSizes, noun,
			"this kernel does not give the size of %s that only it knows of, so the byte counts are too low")
	} else {
		say(a.UnknownSizes, "import", "the export of %s was not seen, so the size and the owner are not known; "+
			"trace the owner too, from before it allocates, and report on the two traces together")
	}
	say(a.PossiblyReleased, noun,
		"%s of "+a.Kind.String()+" may have gone with a CUDA context; calls don't say which context they are in")
	if a.Kind != trace.KindHeap { // C++ can free by way of its own allocator
		say(a.Vanished+a.Superseded, noun, "%s went away with no release seen")
	}
	if a.Kind != trace.KindMR {
		return texts
	}
	say(rules.UnexplainedRegions(p).Count, noun, "the kernel lists %s that no probed call made; "+
		"some drivers register their own queues, and device memory has no symbol to probe")
	const notablePinned = 16 << 20 // queues are pinned too, so a small remainder is normal
	if rest := p.Samples[trace.MetricUnexplainedPinned].Last().Bytes; rest > notablePinned {
		texts = append(texts, fmt.Sprintf("VmPin is %s more than its regions explain; "+
			"queues, io_uring and regions of unknown size count there too", units.Bytes(rest)))
	}
	return texts
}
