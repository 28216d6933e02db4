package analyzer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Linux's numbers, whatever machine reads the trace, and CUDA's.
const (
	errPermission, errNoMemory, errFault = 1, 12, 14
	cudaOutOfMemory                      = 2
)

// failure starts the finding of either rule about failed calls.
func (h *holding) failure(rule string, f *trace.Failure) observation {
	open, function := f.Count-f.MadeGood, "a function"
	if stack := h.trace.stack(f.Stack); len(stack) > 0 {
		function = stack[0].Function
	}
	o := observation{
		rule: rule, verdict: Hazard, stack: f.Stack, device: f.Device, unattributed: trace.Amount{Count: f.Count, Bytes: f.Bytes},
		evidence: fmt.Sprintf("%s of %s failed with %s.", units.Count(f.Count, "call"), function, errorName(h.Kind, f.Error)),
	}
	switch {
	case f.IsTest:
		o.verdict, o.evidence = Benign, o.evidence+" Its arguments only test what the adapter supports."
	case open <= 0:
		o.verdict, o.evidence = Benign, o.evidence+" Each was tried again with success."
	case h.process.Exit == nil && h.end-f.Time < ledger.Grace && open == 1:
		o.verdict, o.evidence = Undecided, o.evidence+" The trace ends too soon to tell if it was tried again."
	case h.lostCalls() > 0 && h.openFailures() <= h.lostCalls():
		o.verdict, o.evidence = Undecided, o.evidence+" A second try may be among the calls that were lost."
	}
	return o
}

func (h *holding) openFailures() (count int64) {
	for _, f := range h.Failures {
		if !f.IsTest {
			count += f.Count - f.MadeGood
		}
	}
	return count
}

// failedAcquire explains a failure from the process's own limits and holdings at that moment.
func failedAcquire(h *holding, found []observation) []observation {
	for _, f := range h.Failures {
		if f.Op != trace.OpAcquire {
			continue
		}
		o := h.failure("failed-acquire", &f)
		cause, advice, isShortage := h.explainFailure(&f)
		frames := h.trace.stack(f.Stack)
		byLibrary := slices.ContainsFunc(libraryFrames(h.Kind, frames), func(frame Frame) bool { return frame.Library == ownerOf(h.Kind, frames) })
		switch {
		case o.verdict == Benign:
		case !isShortage && (byLibrary || h.Kind.IsHost()):
			o.verdict, o.evidence = Benign, o.evidence+" No limit was in the way, and libraries try what they can do without."
		default:
			o.evidence, o.advice, o.isShortage = strings.TrimSpace(o.evidence+" "+cause), advice, isShortage
		}
		o.reason = fmt.Sprint(f.Error, o.advice)
		found = append(found, o)
	}
	return found
}

func (h *holding) explainFailure(f *trace.Failure) (cause, advice string, isShortage bool) {
	then := map[trace.Metric]int64{trace.MetricMemlockLimit: trace.NoLimit, trace.MetricAddressSpaceLimit: trace.NoLimit}
	for _, reading := range f.Readings {
		then[reading.Metric] = reading.Value
	}
	size := int64(min(f.Length, 1<<62))
	asked := fmt.Sprintf("The last asked for %s while the process held %s", units.Bytes(size), h.describe(f.Held))
	mostMappings, _ := h.trace.MachineSamples().Latest(trace.MetricMappingLimit)
	switch noMemory := usesErrno(h.Kind) && f.Error == errNoMemory; {
	case noMemory && mostMappings > 0 && then[trace.MetricMappings] >= mostMappings-2:
		return fmt.Sprintf("%s. It had %s, and vm.max_map_count is %s.", asked, units.Count(then[trace.MetricMappings], "mapping"), units.Number(mostMappings)),
			"Map or register fewer, larger buffers, or have vm.max_map_count raised. With ibv_fork_init, each registration can split a mapping in three.", true
	case h.Kind.IsHost():
		limit := then[trace.MetricAddressSpaceLimit]
		return fmt.Sprintf("The last asked for %s while the process had %s mapped, and its address-space limit is %s.",
				units.Bytes(size), units.Bytes(then[trace.MetricAddressSpace]), units.Bytes(limit)),
			"Map less, or raise `ulimit -v`.", limit >= 0 && then[trace.MetricAddressSpace]+size > limit && size < limit
	case h.Kind == trace.KindMR:
		return h.explainFailedRegistration(f, asked, then)
	case h.Kind == trace.KindGDR && noMemory:
		return asked + ". Pins take BAR1 space." + h.bar1(), "Unpin what is not in use, or enlarge BAR1 in the firmware.", true
	case !usesErrno(h.Kind) && f.Error == cudaOutOfMemory:
		if limit := then[trace.MetricGPULimit]; limit > 0 && h.Kind != trace.KindCUDAPinned {
			asked += fmt.Sprintf(", and nvidia-smi last had %s of %s free", units.Bytes(then[trace.MetricGPUHeadroom]), units.Bytes(limit))
		}
		return asked + ".", "Free what is not in use. If the process holds little, look at what others hold, and at imports that outlive their owner.", true
	}
	return asked + ".", "Check the call's arguments and its result.", false
}

func (h *holding) explainFailedRegistration(f *trace.Failure, asked string, then map[trace.Metric]int64) (cause, advice string, isShortage bool) {
	size, onGPU := int64(min(f.Length, 1<<62)), f.Flags&(trace.FlagOnGPU|trace.FlagDMABuf) != 0
	// A range that is not aligned takes up to a page more.
	limit, pinned := then[trace.MetricMemlockLimit], max(then[trace.MetricPinned], f.Held.Bytes)
	overLimit := limit >= 0 && pinned+size+2*int64(h.trace.Header.PageSize) > limit && f.Flags&(trace.FlagDMABuf|trace.FlagOnDemand) == 0
	mostRegions, _ := h.trace.DeviceSamples(f.Device).Latest(trace.MetricRegionLimit)
	regions := max(then[trace.MetricRegions], f.Held.Count)
	peerMemory, knowsModules := h.trace.MachineSamples().Latest(trace.MetricPeerMemory)

	switch {
	case (f.Error == errNoMemory || f.Error == errPermission) && overLimit:
		return fmt.Sprintf("%s. It had %s pinned in all, and its own memlock limit is %s. A buffer counts once for each registration, so once for each adapter.",
				asked, units.Bytes(pinned), units.Bytes(limit)),
			"Hold less, or raise the limit where the ranks start: `ulimit -l unlimited`, LimitMEMLOCK for the scheduler's daemon, or Slurm's PropagateResourceLimits.", true
	case f.Error == errFault && f.Flags&trace.FlagOnGPU != 0 && f.Flags&trace.FlagDMABuf == 0 && knowsModules && peerMemory == 0:
		return asked + ". The address is GPU memory, and no peer-memory module was loaded.",
			"Load nvidia-peermem, or register by dma-buf.", true
	case onGPU && (f.Error == errNoMemory || f.Error == errFault):
		return asked + ". Registered GPU memory takes BAR1 space." + h.bar1(), "Register less GPU memory at once, or enlarge BAR1 in the firmware.", true
	case f.Error == errNoMemory && mostRegions > 0 && regions >= mostRegions*9/10:
		return fmt.Sprintf("%s. The adapter had %s, and takes at most %s.", asked, units.Count(regions, "region"), units.Number(mostRegions)),
			"Register fewer, larger buffers, or bound the number of regions in the registration cache.", true
	case f.Error == errNoMemory:
		memlock := "It has no memlock limit"
		if limit >= 0 {
			memlock = fmt.Sprintf("Its memlock limit of %s was not reached", units.Bytes(limit))
		}
		return fmt.Sprintf("%s. %s, and vm.max_map_count was not reached. That leaves the adapter's keys, its table of pages, or the machine's memory.", asked, memlock),
			"Compare `rdma resource show` with max_mr and max_mr_size in `ibv_devinfo -v`, and read the kernel's log. Huge pages take less of the adapter's table.", true
	case f.Error == errFault:
		return asked + ". The range is not all mapped, or not with the rights that were asked for; or it is GPU memory, which needs a peer-memory module.",
			"Check the buffer's address, length and protection.", true
	}
	return asked + ".", "Check the call's arguments and its result.", false
}

func (h *holding) bar1() string {
	if g := h.trace.GPU; g != nil && g.BAR1Total > 0 {
		return fmt.Sprintf(" nvidia-smi had %s of %s in use.", units.Bytes(g.BAR1Used), units.Bytes(g.BAR1Total))
	}
	return ""
}
