package analyzer

import "github.com/mrtrace/mrtrace/internal/analysis/verdict"

// Report is the result of an analysis. Its JSON form is mrtrace's JSON report,
// which docs/reference/reports.md describes. No list or map in it is nil, but for Sites.
type Report struct {
	// Schema is the version of the JSON form, which is 1.
	Schema int `json:"schema"`
	// Verdict is the gravest among the findings, and at least [Undecided] if a
	// trace was damaged, events were lost, calls went unseen or the run was too short.
	Verdict Verdict `json:"verdict"`
	// LostEvents counts those that happened and could not be recorded.
	LostEvents int64 `json:"lost_events"`
	// LostSyscalls is the part of LostEvents that is about host memory.
	LostSyscalls int64 `json:"lost_syscalls"`
	// LostSamples is the part of LostEvents that is the preloaded library's samples of a heap.
	LostSamples int64 `json:"lost_samples"`
	// CutStacks counts the acquires whose stack does not reach the thread's start.
	CutStacks int64 `json:"cut_stacks"`
	// HeapCalls counts the calls of malloc and its family that were probed.
	HeapCalls int64 `json:"heap_calls"`
	// Triage has every kind of memory, such as [KindMR], with its gravest trend in any
	// process. A kind that one trace did not watch is never [Level]: it is [Unwatched] or worse.
	Triage map[string]Trend `json:"triage"`
	// UnwatchedHardware is what a process can have used and mrtrace can't watch, in the order
	// of its names. Verdict and Triage say nothing of it.
	UnwatchedHardware []Hardware `json:"unwatched_hardware"`
	// Jobs are in the order of their IDs.
	Jobs []Job `json:"jobs"`
	// Processes are all that were traced. Other fields name them by their indexes.
	Processes []Process `json:"processes"`
	// Findings come most harmful first: by their verdict, with suspects last, and then by what runs out soonest.
	Findings []Finding `json:"findings"`
	// BaseFindings are those that [Options.Base] has too. They don't count for the Verdict.
	BaseFindings []Finding `json:"base_findings"`
	// Suppressions are those of the options, with what each has hidden.
	Suppressions []Suppression `json:"suppressions"`
	// Cgroups are those that limit the processes.
	Cgroups []Cgroup `json:"cgroups"`
	// GPUs has an entry for each trace in which nvidia-smi was asked.
	GPUs []GPUTotals `json:"gpus"`
	// Warnings are sentences that say what was not seen, or could not be explained.
	Warnings []string `json:"warnings"`
	// Sites is what profiles are made of. JSON and [Options.WithoutSites] leave it out.
	Sites []Site `json:"-"`
}

// Verdict is how grave a finding is.
type Verdict string

// The verdicts, gravest first.
const (
	Leak      Verdict = "leak"      // memory is piling up
	Hazard    Verdict = "hazard"    // wrong or failing use that does not pile up
	Undecided Verdict = "undecided" // the trace does not settle it
	Benign    Verdict = "benign"    // nothing needs to change
)

// AtLeast reports whether v is as grave as other, or graver.
func (v Verdict) AtLeast(other Verdict) bool {
	return verdict.Verdict(v).AtLeast(verdict.Verdict(other))
}

// Trend is what a kind of memory does over time.
type Trend string

// The trends.
const (
	Grows     Trend = "grows"     // even if the finding is suppressed
	Unclear   Trend = "unclear"   // it may grow, or the trace is too short to tell
	Level     Trend = "level"     // or not used at all
	Unwatched Trend = "unwatched" // nothing is known
)

// Hardware is a sort of adapter or GPU.
type Hardware struct {
	Name      string `json:"name"`       // "amd-gpu", "intel-gpu", "omni-path", "psm3" or "slingshot"
	Title     string `json:"title"`      // its memory in words, such as "Slingshot registrations"
	IsNetwork bool   `json:"is_network"` // it does RDMA, though not through libibverbs
}

// Job is what the traces have of one job's ranks.
type Job struct {
	// ID is as in [Process.Job].
	ID string `json:"id"`
	// Size is the number of its ranks, or 0 if that is not known.
	Size int `json:"size"`
	// Watched is the number of its ranks that are in the traces.
	Watched int `json:"watched"`
	// Missing are the ranks that are in no trace.
	Missing []int `json:"missing"`
	// Hosts are where the watched ranks ran, sorted.
	Hosts []string `json:"hosts"`
	// Outliers come furthest from the median first.
	Outliers []Outlier `json:"outliers"`
	// LauncherFailed says that its launcher ended in an error, and that no rank was seen.
	LauncherFailed bool `json:"launcher_failed"`
}

// Outlier is a rank that held far more of a kind than the middle one did.
type Outlier struct {
	Rank        int    `json:"rank"`         // as in [Process.Rank]
	Kind        string `json:"kind"`         // such as [KindHost]
	Bytes       int64  `json:"bytes"`        // at the rank's peak
	MedianBytes int64  `json:"median_bytes"` // the median of the ranks' peaks
}

// Cgroup is the group that limits some of the processes, with all that is in it.
type Cgroup struct {
	Host       string           `json:"host"`        // the machine's name
	Path       string           `json:"path"`        // in the cgroup hierarchy
	Version    int              `json:"version"`     // 1 or 2
	LimitBytes int64            `json:"limit_bytes"` // 0 if there is none
	Totals     map[string]Total `json:"totals"`      // by the names of [Process.Totals]
}

// Total is one of the kernel's own figures, in bytes or as a number of objects.
type Total struct {
	First     int64   `json:"first"`      // in the first sample
	Last      int64   `json:"last"`       // in the last sample
	Peak      int64   `json:"peak"`       // in the highest sample
	PerSecond float64 `json:"per_second"` // 0 unless it climbs steadily up to the end
}

// GPUTotals is what nvidia-smi said of a host's GPUs when most was in use, and
// how much of that the traced calls explain.
type GPUTotals struct {
	Host               string `json:"host"`                 // the machine's name
	UsedBytes          int64  `json:"used_bytes"`           // by all processes, traced or not
	TotalBytes         int64  `json:"total_bytes"`          // of all its GPUs
	ExplainedBytes     int64  `json:"explained_bytes"`      // the part of UsedBytes that traced calls allocated
	BAR1UsedBytes      int64  `json:"bar1_used_bytes"`      // see [LimitBAR1]
	BAR1TotalBytes     int64  `json:"bar1_total_bytes"`     // of all its GPUs
	BAR1ExplainedBytes int64  `json:"bar1_explained_bytes"` // the part of BAR1UsedBytes that traced calls took
}

// Site is what one stack acquired on one device in one process.
type Site struct {
	Process   int     // its index in [Report.Processes]
	Kind      string  // such as [KindMR]
	Device    string  // the adapter's or GPU's name, or empty
	Library   string  // as in [Usage.PeakBytesByLibrary]
	Sampled   bool    // as in [Finding.Sampled]
	Stack     []Frame // innermost first; empty for what existed before the attach
	SiteFrame int     // as in [Finding.SiteFrame]
	// AllocationFrame is as in [Finding.AllocationFrame].
	AllocationFrame int
	StackCut        string // as in [Finding.StackCut]
	Acquired        Amount // in the whole trace
	InUse           Amount // at [Options.InUseAt]
	Leaked          Amount // its part of a finding with the verdict [Leak]
	// Unconfirmed says that Stack only found a heap or an arena full, so the amounts may be another stack's.
	Unconfirmed bool
}

// Amount is a number of objects and their size.
type Amount struct {
	Count int64 // of objects
	Bytes int64 // of all together
}
