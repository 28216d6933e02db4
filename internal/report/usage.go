package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// usage is what all processes did with some kinds.
type usage struct {
	// Each is true if it is of any process.
	isUsed, isPartial, isSampled, hadProbes, hasProbedLibrary bool

	// Of so many processes, so many were not watched for one of the kinds.
	processes, unwatched int

	// These are sums.
	acquired, released, beforeAttach, implicitlyReleased int64
	live, liveBytes                                      int64

	// These are the most in one process.
	peakBytes         int64
	peakByLibrary     map[string]int64
	peakOnGPU         int64
	peakOnGPUByDevice map[string]int64
}

func sumUsage(r *analyzer.Report, of ...kind) *usage {
	sum := &usage{processes: len(r.Processes), peakOnGPUByDevice: map[string]int64{}}
	for _, process := range r.Processes {
		for _, k := range of {
			sum.add(process.Kinds[k.Name])
		}
		if slices.ContainsFunc(of, func(k kind) bool { return process.Kinds[k.Name].Watched == analyzer.WatchedNo }) {
			sum.unwatched++
		}
	}
	return sum
}

func (sum *usage) add(u analyzer.Usage) {
	seen := u.Acquired + u.Released + u.Failed + u.BeforeAttach + u.Imported + u.Unexplained
	sum.isUsed = sum.isUsed || seen > 0
	sum.isPartial = sum.isPartial || u.Watched == analyzer.WatchedPartial
	sum.isSampled = sum.isSampled || u.Watched == analyzer.WatchedSampled
	sum.hadProbes = sum.hadProbes || u.Watched == analyzer.WatchedProbes || u.Watched == analyzer.WatchedPartial
	sum.hasProbedLibrary = sum.hasProbedLibrary || len(u.Libraries) > 0

	sum.acquired += u.Acquired
	sum.released += u.Released
	sum.beforeAttach += u.BeforeAttach
	sum.implicitlyReleased += u.ImplicitlyReleased
	sum.live += u.Live
	sum.liveBytes += u.LiveBytes - u.ImportedBytes // or the owner's bytes would count twice

	if u.PeakBytes > sum.peakBytes {
		sum.peakBytes = u.PeakBytes
		sum.peakByLibrary = u.PeakBytesByLibrary
	}
	sum.peakOnGPU = max(sum.peakOnGPU, u.OnGPU.PeakBytes)
	for device, coverage := range u.OnGPUByDevice {
		sum.peakOnGPUByDevice[device] = max(sum.peakOnGPUByDevice[device], coverage.PeakBytes)
	}
}

// whereUnwatched writes " in 2 of 6 processes" if traces with and without probes were merged. Otherwise it is empty.
func (sum *usage) whereUnwatched() string {
	if !sum.hadProbes || sum.unwatched == 0 {
		return ""
	}
	return fmt.Sprintf(" in %s of %s", units.Number(int64(sum.unwatched)), units.Count(sum.processes, "process"))
}

// describeObjects writes "89 made, 89 released; none held at the end; at most 96 MiB in one process."
func (sum *usage) describeObjects(k kind) string {
	var counts []string
	if sum.beforeAttach > 0 {
		counts = append(counts, units.Number(sum.beforeAttach)+" from before")
	}
	acquired := units.Number(sum.acquired)
	released := units.Number(sum.released)
	if sum.isSampled && !k.isHostMemory() {
		counts = append(counts, "sampled", acquired+" seen to come", released+" to go")
	} else {
		counts = append(counts, acquired+" made", released+" released")
	}
	if sum.implicitlyReleased > 0 {
		counts = append(counts, units.Number(sum.implicitlyReleased)+" freed implicitly")
	}

	held := "none"
	if sum.live > 0 {
		held = units.Count(sum.live, k.noun())
	}
	if !k.hasSizes() {
		return fmt.Sprintf("%s; %s held at the end.", strings.Join(counts, ", "), held)
	}
	if sum.liveBytes > 0 {
		held += " (" + units.Bytes(sum.liveBytes) + ")"
	}
	return fmt.Sprintf("%s; %s held at the end; at most %s in one process%s.",
		strings.Join(counts, ", "), held, units.Bytes(sum.peakBytes), sum.libraryShares())
}

// libraryShares splits the peak, as in " (UCX 61%, halo 37%)". It is empty if no library is known.
func (sum *usage) libraryShares() string {
	const (
		maxLibraries = 3
		leastPart    = 50 // one part in so many
	)
	bytes := sum.peakByLibrary
	names := slices.SortedFunc(maps.Keys(bytes), func(a, b string) int {
		return cmp.Or(cmp.Compare(bytes[b], bytes[a]), cmp.Compare(a, b))
	})
	names = slices.DeleteFunc(names, func(name string) bool { return bytes[name] < sum.peakBytes/leastPart })
	if len(names) == 0 || slices.Equal(names, []string{"unknown"}) {
		return ""
	}
	shown, _ := firstOf(names, maxLibraries)
	var parts []float64
	rest := float64(sum.peakBytes)
	for _, name := range shown {
		parts = append(parts, float64(bytes[name]))
		rest -= float64(bytes[name])
	}
	shown = append(slices.Clone(shown), "others")
	var shares []string
	for i, share := range percentages(append(parts, max(rest, 0))) {
		if share > 0 {
			shares = append(shares, fmt.Sprintf("%s %d%%", shown[i], share))
		}
	}
	return " (" + strings.Join(shares, ", ") + ")"
}

// describeGPUMemory says how much of what is registered is on a GPU, in all and for each adapter.
func (sum *usage) describeGPUMemory() string {
	parts := []string{
		fmt.Sprintf("GPU memory under them, each byte once: at most %s in one process", units.Bytes(sum.peakOnGPU)),
	}
	for _, device := range slices.Sorted(maps.Keys(sum.peakOnGPUByDevice)) {
		parts = append(parts, units.Bytes(sum.peakOnGPUByDevice[device])+" with "+device)
	}
	return strings.Join(parts, "; ") + "."
}
