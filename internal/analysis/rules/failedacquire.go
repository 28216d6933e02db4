package rules

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// FailedAcquire is the rule that explains an acquire that failed, from
// the process's own limits and what it held at that moment.
const FailedAcquire = "failed-acquire"

const adviceOnMemlock = "Hold less, or raise the limit where the ranks start: `ulimit -l unlimited`, " +
	"LimitMEMLOCK for the scheduler's daemon, or Slurm's PropagateResourceLimits."

func checkFailedAcquires(in input, found []Observation) []Observation {
	kind := in.account.Kind
	for _, f := range in.account.Failures {
		if f.Op != trace.OpAcquire {
			continue
		}
		o := observeFailure(FailedAcquire, f, in.account, in.process.Exit != nil)
		why := explainAcquire(kind, f.Failure, in.node)
		if usesCUDAStatus(kind) && f.Error == cudaOperatingSystem {
			why = explainSystemError(in.process, why)
		}
		switch {
		case !o.IsSuspect():
		case !why.isShortage && (f.Stack.ByLibrary || kind.IsHost()):
			o.Verdict = verdict.Benign
			o.Evidence += " No limit was in the way, and libraries try what they can do without."
		default:
			o.Evidence += " " + why.evidence
			o.Advice = why.advice
			o.Failed.IsShortage = why.isShortage
		}
		o.Failed.Reason = fmt.Sprint(f.Error, o.Advice)
		found = append(found, o)
	}
	return found
}

// explanation says why a call failed.
type explanation struct {
	evidence, advice string
	isShortage       bool
}

func shortage(evidence, advice string) explanation {
	return explanation{evidence: evidence, advice: advice, isShortage: true}
}

func noExplanation(asked string) explanation {
	return explanation{evidence: asked + ".", advice: "Check the call's arguments and its result."}
}

// readings are the kernel's figures at the time of a failure.
type readings map[trace.Metric]int64

func readingsAt(f *trace.Failure) readings {
	then := readings{trace.MetricMemlockLimit: trace.NoLimit, trace.MetricAddressSpaceLimit: trace.NoLimit}
	for _, reading := range f.Readings {
		then[reading.Metric] = reading.Value
	}
	return then
}

// sizeOf is what the last call asked for, cut so that sums with it can't overflow.
func sizeOf(f *trace.Failure) int64 { return int64(min(f.Length, 1<<62)) }

func explainAcquire(kind trace.Kind, f *trace.Failure, node *sites.Node) explanation {
	then := readingsAt(f)
	wanted := units.Bytes(sizeOf(f))
	if kind.Info().Unit == trace.InObjects {
		wanted = units.Count(1, kind.Noun())
	}
	asked := fmt.Sprintf("The last asked for %s while the process held %s", wanted, sites.Describe(kind, f.Held))
	noMemory := usesErrno(kind) && f.Error == errNoMemory
	mappings := then[trace.MetricMappings]
	mostMappings, _ := node.Samples.Latest(trace.MetricMappingLimit)
	switch {
	case usesErrno(kind) && mostMappings > 0 && mappings >= mostMappings-2: // madvise says EAGAIN, and mmap ENOMEM
		return explainMapCount(kind, fmt.Sprintf("%s. It had %s, and vm.max_map_count is %s.",
			asked, units.Count(mappings, "mapping"), units.Number(mostMappings)))
	case kind.IsVerbsObject():
		return explainVerbsObject(kind, f, asked, node)
	case kind.IsHost():
		return explainMapping(sizeOf(f), then)
	case kind == trace.KindMR:
		return explainRegistration(f, asked, then, node)
	case noMemory && slices.Contains(kind.Info().Limits, trace.LimitBAR1):
		return shortage(asked+". Pins take BAR1 space."+describeBAR1(then, node.GPU),
			"Unpin what is not in use, or enlarge BAR1 in the firmware.")
	case usesCUDAStatus(kind) && f.Error == cudaOutOfMemory:
		if limit := then[trace.MetricGPULimit]; limit > 0 && kind != trace.KindCUDAPinned {
			asked += fmt.Sprintf(", and nvidia-smi last had %s of %s free",
				units.Bytes(then[trace.MetricGPUHeadroom]), units.Bytes(limit))
		}
		return shortage(asked+".", "Free what is not in use. If the process holds little, "+
			"look at what others hold, and at imports that outlive their owner.")
	}
	return noExplanation(asked)
}

func explainMapCount(kind trace.Kind, evidence string) explanation {
	if kind != trace.KindMR {
		return shortage(evidence, "Map fewer, larger buffers, or have vm.max_map_count raised.")
	}
	return shortage(
		evidence+" A registration splits a mapping in three once ibv_fork_init has been called.",
		"Leave out ibv_fork_init, RDMAV_FORK_SAFE and IBV_FORK_SAFE where ibv_is_fork_initialized returns "+
			"IBV_FORK_UNNEEDED. Otherwise register fewer, larger buffers, or have vm.max_map_count raised.")
}

// explainSystemError is for the driver's one error for any system call, which mostly means that it got no descriptor.
func explainSystemError(p *sites.Process, unknown explanation) explanation {
	limit, isKnown := p.Samples.Latest(trace.MetricDescriptorLimit)
	most := p.Samples[trace.MetricDescriptors].Peak().Bytes
	most = max(most, p.Account(trace.KindDMABuf).Peak.Count) // which is not sampled
	if !isKnown || limit <= 0 || most < limit*3/4 {
		return unknown
	}
	return shortage(
		fmt.Sprintf("%s It had up to %s, and its limit on open files is %s.",
			unknown.evidence, units.Count(most, "descriptor"), units.Number(limit)),
		"Close each descriptor once it has been registered or passed on."+adviceOnOpenFiles)
}

func explainMapping(size int64, then readings) explanation {
	mapped := then[trace.MetricAddressSpace]
	limit := then[trace.MetricAddressSpaceLimit]
	return explanation{
		evidence: fmt.Sprintf("The last asked for %s while the process had %s mapped, "+
			"and its address-space limit is %s.", units.Bytes(size), units.Bytes(mapped), units.Bytes(limit)),
		advice:     "Map less, or raise `ulimit -v`.",
		isShortage: limit >= 0 && mapped+size > limit && size < limit,
	}
}

func explainRegistration(f *trace.Failure, asked string, then readings, node *sites.Node) explanation {
	has := func(flags trace.Flags) bool { return f.Flags&flags != 0 }
	noMemory := f.Error == errNoMemory

	limit := then[trace.MetricMemlockLimit]
	pinned := max(then[trace.MetricPinned], f.Held.Bytes)
	needed := sizeOf(f) + 2*node.PageSize // a range that is not aligned takes up to a page more at each end
	isOverLimit := limit >= 0 && pinned+needed > limit && !has(trace.FlagDMABuf|trace.FlagOnDemand)

	regions := max(then[trace.MetricRegions], f.Held.Count)
	mostRegions, _ := node.Devices[f.Device].Samples.Latest(trace.MetricRegionLimit)

	peerMemory, knowsModules := node.Samples.Latest(trace.MetricPeerMemory)
	lacksPeerMemory := has(trace.FlagOnGPU) && !has(trace.FlagDMABuf) && knowsModules && peerMemory == 0

	switch {
	case (noMemory || f.Error == errPermission) && isOverLimit:
		return shortage(
			fmt.Sprintf("%s. It had %s pinned in all, and its own memlock limit is %s. "+
				"A buffer counts once for each registration, so once for each adapter.",
				asked, units.Bytes(pinned), units.Bytes(limit)),
			adviceOnMemlock)
	case f.Error == errFault && lacksPeerMemory:
		return shortage(asked+". The address is GPU memory, and no peer-memory module was loaded.",
			"Load nvidia-peermem, or register by dma-buf.")
	case (noMemory || f.Error == errFault) && has(trace.FlagOnGPU|trace.FlagDMABuf):
		return shortage(asked+". Registered GPU memory takes BAR1 space."+describeBAR1(then, node.GPU),
			"Register less GPU memory at once, or enlarge BAR1 in the firmware.")
	case noMemory && mostRegions > 0 && regions >= mostRegions*9/10:
		return shortage(
			fmt.Sprintf("%s. The adapter had %s, and takes at most %s.",
				asked, units.Count(regions, "region"), units.Number(mostRegions)),
			"Register fewer, larger buffers, or bound the number of regions in the registration cache.")
	case noMemory:
		memlock := "It has no memlock limit"
		if limit >= 0 {
			memlock = fmt.Sprintf("Its memlock limit of %s was not reached", units.Bytes(limit))
		}
		return shortage(
			fmt.Sprintf("%s. %s, and vm.max_map_count was not reached. "+
				"That leaves the adapter's keys, its table of pages, or the machine's memory.", asked, memlock),
			"Compare `rdma resource show` with max_mr and max_mr_size in `ibv_devinfo -v`, "+
				"and read the kernel's log. Huge pages take less of the adapter's table.")
	case f.Error == errFault:
		return shortage(asked+". The range is not all mapped, or not with the rights that were asked for; "+
			"or it is GPU memory, which needs a peer-memory module.",
			"Check the buffer's address, length and protection.")
	}
	return noExplanation(asked)
}

func describeBAR1(then readings, gpu *trace.GPU) string {
	if limit := then[trace.MetricBAR1Limit]; limit > 0 {
		return fmt.Sprintf(" nvidia-smi had %s of its GPU's %s in use.",
			units.Bytes(limit-then[trace.MetricBAR1Headroom]), units.Bytes(limit))
	}
	if gpu == nil || gpu.BAR1Total <= 0 {
		return ""
	}
	return fmt.Sprintf(" nvidia-smi had %s of %s in use.", units.Bytes(gpu.BAR1Used), units.Bytes(gpu.BAR1Total))
}
