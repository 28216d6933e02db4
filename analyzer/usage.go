package analyzer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

func (h *holding) gaps() []trace.Gap {
	return slices.DeleteFunc(slices.Clone(h.process.Gaps), func(g trace.Gap) bool {
		// System calls are seen whatever becomes of the probes.
		return g.Kind != h.Kind && (g.Kind != 0 || h.Kind == trace.KindHost)
	})
}

func (h *holding) releasesHidden() bool {
	return slices.ContainsFunc(h.gaps(), func(g trace.Gap) bool { return g.HidesReleases })
}

func (h *holding) lostCalls() int64 {
	if h.Kind == trace.KindHost {
		return h.process.Lost.Syscalls + h.trace.unplaced.Syscalls
	}
	return h.process.Lost.Calls + h.trace.unplaced.Calls
}

func (h *holding) isWatched() bool {
	return h.Kind == trace.KindHeap || slices.Contains(h.trace.Header.Probed, h.Kind) ||
		h.Kind == trace.KindCUDADevice && len(h.process.Samples[trace.MetricGPUMemory]) > 0
}

func (h *holding) watched() string {
	switch {
	case !h.isWatched():
		return "no"
	case h.trace.Header.Sampled:
		return "sampled"
	case len(h.gaps()) > 0 || h.lostCalls() > 0 || h.Kind == trace.KindHeap && h.end < h.trace.End(h.process):
		return "partial"
	case h.Kind == trace.KindHost:
		return "sampled"
	}
	return "probes"
}

func (h *holding) libraries() []string {
	names := []string{}
	for _, library := range h.process.Libraries {
		if name := h.trace.Modules[library.Module].Name; library.Kind == h.Kind && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

const unknownOwner = "unknown"

// lastSampled is 0 for a metric that was never sampled. The metrics are all about regions.
func (h *holding) lastSampled(metric trace.Metric) int64 {
	if h.Kind != trace.KindMR {
		return 0
	}
	return h.process.Samples[metric].Last().Bytes
}

func (h *holding) usage() Usage {
	u := Usage{
		Watched: h.watched(), Trend: h.trend(), Sizes: h.sizes(), Libraries: h.libraries(), PeakBytesByLibrary: map[string]int64{},
		Errors: []CallError{}, OnGPUByDevice: map[string]Coverage{}, PossiblyReleased: h.PossiblyReleased,
		Acquired: h.Acquired, Released: h.Released, Failed: h.Failed, BeforeAttach: h.BeforeAttach, Imported: h.Imported,
		ImplicitlyReleased: h.ImplicitlyReleased, UnknownReleases: h.UnknownReleases,
		Live: h.Live.Count, LiveBytes: h.Live.Bytes, PeakBytes: h.Peak.Bytes,
		Unexplained: h.lastSampled(trace.MetricUnexplainedRegions), UnexplainedBytes: h.lastSampled(trace.MetricUnexplainedBytes),
	}
	if h.trace.drawsCurves {
		u.Curve = h.curveOfKind()
	}
	charge := func(site *ledger.Site, bytes int64) {
		if bytes > 0 {
			u.PeakBytesByLibrary[cmp.Or(h.infoOf(site).owner, unknownOwner)] += bytes
		}
	}
	var recharged map[*ledger.Site]trace.Amount
	for _, o := range h.found {
		for site, share := range o.shares {
			if o.charged != nil {
				recharged = o.charged
				charge(site, share.Bytes)
			}
		}
	}
	for _, site := range h.Sites() {
		charge(site, site.AtPeak.Bytes-recharged[site].Bytes)
	}
	for _, peak := range h.GPUPeaks {
		if c := (Coverage{h.OnGPU(peak.Device), peak.Bytes}); peak.Device == 0 {
			u.OnGPU = c
		} else {
			u.OnGPUByDevice[h.trace.Devices[peak.Device].Name] = c
		}
	}
	if h.Kind == trace.KindCUDAIPC || h.Kind == trace.KindCUDAVMM {
		for object := range h.Objects() {
			if object.Has(trace.FlagImported) {
				u.ImportedBytes += object.Bytes()
			}
		}
	}
	for _, failure := range h.Failures {
		e := CallError{Code: int(failure.Error), Name: errorName(h.Kind, failure.Error), Count: failure.Count}
		if stack := h.trace.stack(failure.Stack); len(stack) > 0 {
			e.Function = stack[0].Function
		}
		if i := slices.IndexFunc(u.Errors, func(known CallError) bool { return known.Function == e.Function && known.Code == e.Code }); i >= 0 {
			u.Errors[i].Count += e.Count
		} else {
			u.Errors = append(u.Errors, e)
		}
	}
	return u
}

// errnoNames are Linux's, whatever machine reads the trace.
var errnoNames = map[int32]string{
	0: "unknown", 1: "EPERM", 2: "ENOENT", 5: "EIO", 9: "EBADF", 11: "EAGAIN", 12: "ENOMEM", 13: "EACCES", 14: "EFAULT",
	16: "EBUSY", 19: "ENODEV", 22: "EINVAL", 28: "ENOSPC", 38: "ENOSYS", 93: "EPROTONOSUPPORT", 95: "EOPNOTSUPP", 121: "EREMOTEIO",
}

var cudaErrorNames = map[int32]string{
	1: "CUDA_ERROR_INVALID_VALUE", 2: "CUDA_ERROR_OUT_OF_MEMORY", 3: "CUDA_ERROR_NOT_INITIALIZED", 4: "CUDA_ERROR_DEINITIALIZED",
	201: "CUDA_ERROR_INVALID_CONTEXT", 208: "CUDA_ERROR_ALREADY_MAPPED", 400: "CUDA_ERROR_INVALID_HANDLE",
	712: "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", 713: "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", 801: "CUDA_ERROR_NOT_SUPPORTED",
}

func usesErrno(kind trace.Kind) bool {
	return kind == trace.KindMR || kind == trace.KindGDR || kind.IsHost()
}

func errorName(kind trace.Kind, code int32) string {
	names := cudaErrorNames
	if usesErrno(kind) {
		names = errnoNames
	}
	if name, known := names[code]; known {
		return name
	}
	return "error " + strconv.Itoa(int(code))
}

// warn says where the counts are not the whole truth.
func (h *holding) warn(w *warnings) {
	noun := h.Kind.Noun()
	say := func(count int64, noun, format string) {
		if count > 0 {
			w.addFor(h.reported, fmt.Sprintf(format, units.Count(count, noun)))
		}
	}
	say(h.Unreadable, "call", "an argument of %s could not be read, and is recorded as 0")
	if h.Kind == trace.KindMR {
		say(h.UnknownSizes, noun, "this kernel does not give the size of %s that only it knows of, so the byte counts are too low")
	} else {
		say(h.UnknownSizes, "import", "the export of %s was not seen, so the size and the owner are not known; trace the owner too, from before it allocates, and report on the two traces together")
	}
	say(h.PossiblyReleased, noun, "%s of "+h.Kind.String()+" may have gone with a CUDA context; calls don't say which context they are in")
	if h.Kind != trace.KindHeap { // C++ can free by way of its own allocator
		say(h.Vanished+h.Superseded, noun, "%s went away with no release seen")
	}
	say(h.lastSampled(trace.MetricUnexplainedRegions), noun,
		"the kernel lists %s that no probed call made; some drivers register their own queues, and device memory has no symbol to probe")
	// Queues are pinned too, so a small remainder is normal.
	const notable = 16 << 20
	if rest := h.lastSampled(trace.MetricUnexplainedPinned); rest > notable {
		w.addFor(h.reported, fmt.Sprintf("VmPin is %s more than its regions explain; queues, io_uring and regions of unknown size count there too", units.Bytes(rest)))
	}
}
