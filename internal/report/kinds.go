package report

import (
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// kind is a row of the table of kinds, with what reports conclude from it.
type kind struct{ *trace.KindInfo }

// kinds are all that reports have, in the table's order.
var kinds = listKinds()

func listKinds() []kind {
	var all []kind
	for _, k := range trace.Kinds() {
		all = append(all, kind{k.Info()})
	}
	return all
}

// kindNamed makes up a row for a kind that only a newer mrtrace has.
func kindNamed(name string) kind {
	for _, k := range kinds {
		if k.Name == name {
			return k
		}
	}
	return kind{&trace.KindInfo{Name: name, Title: name + " allocations", Noun: "allocation"}}
}

// isHostMemory picks the one kind that is measured by what is resident, and not by its objects.
func (k kind) isHostMemory() bool { return k.Name == analyzer.KindHost }

// isRegions picks the one kind whose objects the kernel lists, and that stands for the use of RDMA.
func (k kind) isRegions() bool { return k.Name == analyzer.KindMR }

func (k kind) isRDMA() bool { return k.API == trace.APIVerbs }

func (k kind) isVerbsObject() bool { return k.isRDMA() && !k.hasSizes() }

// needsCUDA includes gdrcopy, which pins only what CUDA has allocated.
func (k kind) needsCUDA() bool { return k.API == trace.APICUDA || k.API == trace.APIGDRCopy }

func (k kind) hasSizes() bool { return k.Unit == trace.InBytes }

// noun is what a report calls one object. Users know host memory as blocks, even where each is a mapping.
func (k kind) noun() string {
	if k.isHostMemory() {
		return trace.KindHeap.Noun()
	}
	return k.Noun
}

// grows is the verb that agrees with the kind's title.
func (k kind) grows() string {
	if strings.HasSuffix(k.Title, "s") {
		return "grow"
	}
	return "grows"
}

// caption heads the kind's chart and heat map.
func (k kind) caption() string {
	if k.isHostMemory() {
		return "Resident host memory"
	}
	return k.Title
}

// quantity writes a level or a limit in the kind's unit.
func (k kind) quantity(n int64) string {
	if k.hasSizes() {
		return units.Bytes(n)
	}
	return units.Count(n, k.noun())
}

// peak is the most that a process had of the kind.
func (k kind) peak(p *analyzer.Process) int64 {
	if k.isHostMemory() {
		return peakResident(p.Totals)
	}
	if !k.hasSizes() {
		return p.Kinds[k.Name].Peak
	}
	return p.Kinds[k.Name].PeakBytes
}

// limitNames are by [analyzer.Finding.Limit].
var limitNames = map[string]string{
	analyzer.LimitMemlock: "the memlock limit",
	analyzer.LimitAdapter: "the adapter's limit",
	analyzer.LimitCgroup:  "the cgroup's limit",
	analyzer.LimitRAM:     "the machine's RAM",
	analyzer.LimitGPU:     "the GPU's memory",
	analyzer.LimitBAR1:    "BAR1",
}

// numberLimits are those that are no size. Each format takes a number of its noun.
var numberLimits = map[string]struct{ format, noun string }{
	analyzer.LimitRegions:   {"the adapter's limit of %s", "region"},
	analyzer.LimitOpenFiles: {"the limit of %s (ulimit -n)", "open file"},
	analyzer.LimitMapCount:  {"the limit of %s (vm.max_map_count)", "mapping"},
	analyzer.LimitPIDs:      {"the cgroup's limit of %s (pids.max)", "task"},
}

func limitName(limit string) string {
	if name, isKnown := limitNames[limit]; isKnown {
		return name
	}
	return "the " + limit + " limit"
}
