package analyzer

import "time"

// Report is the result of an analysis. Its JSON form is mrtrace's JSON report,
// which docs/reports.md describes. No list or map in it is nil.
type Report struct {
	Schema int `json:"schema"`
	// Verdict is the gravest among the findings, and at least Undecided if a
	// trace was damaged, events were lost, something stayed unwatched or the run was too short.
	Verdict    Verdict `json:"verdict"`
	LostEvents int64   `json:"lost_events"`
	// LostSyscalls is the part of LostEvents that is about host memory.
	LostSyscalls int64 `json:"lost_syscalls"`
	// CutStacks counts the acquires whose stack does not reach the thread's start.
	CutStacks int64 `json:"cut_stacks"`
	// HeapCalls counts the calls of malloc and its family that were probed.
	HeapCalls int64 `json:"heap_calls"`
	// Triage has every kind of memory, with its gravest trend in any process.
	Triage    map[string]Trend `json:"triage"`
	Jobs      []Job            `json:"jobs"`
	Processes []Process        `json:"processes"`
	Findings  []Finding        `json:"findings"` // most harmful first
	// BaseFindings are those that Options.Base has too. They don't count for the Verdict.
	BaseFindings []Finding     `json:"base_findings"`
	Suppressions []Suppression `json:"suppressions"`
	Cgroups      []Cgroup      `json:"cgroups"`
	GPUs         []GPUTotals   `json:"gpus"`
	// Warnings say what was not seen, or could not be explained.
	Warnings []string `json:"warnings"`
	// Sites is what profiles are made of.
	Sites []Site `json:"-"`
}

// Verdict is how grave a finding is.
type Verdict string

// The verdicts, gravest first.
const (
	Leak      Verdict = "leak"      // memory is piling up
	Hazard    Verdict = "hazard"    // wrong or failing use that does not pile up
	Undecided Verdict = "undecided" // the trace does not settle it
	Benign    Verdict = "benign"
)

var gravity = map[Verdict]int{Leak: 3, Hazard: 2, Undecided: 1}

// AtLeast reports whether v is as grave as other, or graver.
func (v Verdict) AtLeast(other Verdict) bool { return gravity[v] >= gravity[other] }

// Trend is what a kind of memory does over time.
type Trend string

// The trends.
const (
	Grows     Trend = "grows"
	Unclear   Trend = "unclear" // it may grow, or the trace is too short to tell
	Level     Trend = "level"
	Unwatched Trend = "unwatched"
)

// Total is one of the kernel's own figures, in bytes or as a number of objects.
type Total struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	Peak  int64 `json:"peak"`
	// PerSecond is 0 unless it climbs steadily up to the end.
	PerSecond float64 `json:"per_second"`
}

// Cgroup is the group that limits some of the processes, with all that is in it.
type Cgroup struct {
	Host       string           `json:"host"`
	Path       string           `json:"path"`
	Version    int              `json:"version"`
	LimitBytes int64            `json:"limit_bytes"` // 0 if there is none
	Totals     map[string]Total `json:"totals"`
}

// Process is one program that was traced. After an exec, a pid has a second entry
// if the first program made any probed call.
type Process struct {
	ID      int    `json:"id"` // its index in Report.Processes
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Job     string `json:"job"`
	Rank    *int   `json:"rank"`
	Command string `json:"command"`
	// Seconds is how long it was traced.
	Seconds float64 `json:"seconds"`
	// End is running, exited, killed, oom-killed, exec or unknown.
	End      string           `json:"end"`
	ExitCode int              `json:"exit_code"`
	Signal   int              `json:"signal"` // that killed it
	Kinds    map[string]Usage `json:"kinds"`
	Totals   map[string]Total `json:"totals"`
}

// Usage is what a process did with one kind of memory.
type Usage struct {
	Watched string `json:"watched"` // probes, partial, sampled or no
	Trend   Trend  `json:"trend"`
	// Libraries names the modules that had probes.
	Libraries []string `json:"libraries"`

	Acquired     int64 `json:"acquired"`
	Released     int64 `json:"released"`
	Failed       int64 `json:"failed"`
	BeforeAttach int64 `json:"before_attach"`
	Imported     int64 `json:"imported"`
	// ImplicitlyReleased were freed with their device context, or by another process.
	ImplicitlyReleased int64 `json:"implicitly_released"`
	// PossiblyReleased are counted as live, but may have gone with one of several CUDA contexts.
	PossiblyReleased int64 `json:"possibly_released"`
	// UnknownReleases is the part of Released whose objects were never seen.
	UnknownReleases int64 `json:"unknown_releases"`

	Live      int64 `json:"live"`
	LiveBytes int64 `json:"live_bytes"`
	PeakBytes int64 `json:"peak_bytes"`
	// PeakBytesByLibrary splits PeakBytes by the library, or else the user's module, that acquired them.
	PeakBytesByLibrary map[string]int64 `json:"peak_bytes_by_library"`
	// ImportedBytes is the part of LiveBytes that another process has allocated.
	ImportedBytes int64 `json:"imported_bytes"`
	// OnGPU is the GPU memory under the registrations, and OnGPUByDevice that of each adapter.
	// A byte that is registered twice counts once.
	OnGPU         Coverage            `json:"on_gpu"`
	OnGPUByDevice map[string]Coverage `json:"on_gpu_by_device"`

	// Unexplained objects are those that the kernel last listed and no call accounts for.
	Unexplained      int64 `json:"unexplained"`
	UnexplainedBytes int64 `json:"unexplained_bytes"`

	Errors []CallError `json:"errors"`
	// Sizes are the commonest among the regions that have no stack.
	Sizes []Size `json:"sizes"`
	Curve Curve  `json:"-"`
}

// Size is the most regions of one size that were held at once.
type Size struct {
	Bytes int64 `json:"bytes"`
	Count int64 `json:"count"`
}

// Curve is a size over time, in equal steps. It is empty without Options.Curves.
type Curve struct {
	From, To   time.Duration // from the start of the trace
	Bytes      []int64
	Limit      string // as in Finding
	LimitBytes int64  // 0 or less if there is none
}

// Job is what the traces have of one job's ranks.
type Job struct {
	ID       string    `json:"id"`   // as in Process.Job
	Size     int       `json:"size"` // 0 if that is not known
	Watched  int       `json:"watched"`
	Missing  []int     `json:"missing"`
	Hosts    []string  `json:"hosts"`
	Outliers []Outlier `json:"outliers"`
}

// Outlier is a rank that held far more of a kind than the middle one did.
type Outlier struct {
	Rank        int    `json:"rank"`
	Kind        string `json:"kind"`
	Bytes       int64  `json:"bytes"`
	MedianBytes int64  `json:"median_bytes"`
}

// Spread is a size across ranks, in bytes.
type Spread struct {
	Least  int64 `json:"least"`
	Median int64 `json:"median"`
	Most   int64 `json:"most"`
}

// Coverage is an amount of memory at the end and at its peak.
type Coverage struct {
	LiveBytes int64 `json:"live_bytes"`
	PeakBytes int64 `json:"peak_bytes"`
}

// GPUTotals is what nvidia-smi said of a host's GPUs when most was in use, and
// how much of that the traced calls explain.
type GPUTotals struct {
	Host               string `json:"host"`
	UsedBytes          int64  `json:"used_bytes"`
	TotalBytes         int64  `json:"total_bytes"`
	ExplainedBytes     int64  `json:"explained_bytes"`
	BAR1UsedBytes      int64  `json:"bar1_used_bytes"`
	BAR1TotalBytes     int64  `json:"bar1_total_bytes"`
	BAR1ExplainedBytes int64  `json:"bar1_explained_bytes"`
}

// CallError counts the calls of one function that failed in one way.
type CallError struct {
	Function string `json:"function"`
	Code     int    `json:"code"` // 0 if it could not be read
	Name     string `json:"name"`
	Count    int64  `json:"count"`
}

// Finding is what one rule has to say about one site, across a job's processes.
type Finding struct {
	Rule    string  `json:"rule"`
	Verdict Verdict `json:"verdict"`
	Kind    string  `json:"kind"`
	Count   int64   `json:"count"`
	Bytes   int64   `json:"bytes"`
	// BytesPerSecond is the rate of growth, in all its processes together.
	BytesPerSecond int64 `json:"bytes_per_second"`
	// Sampled figures are of a heap: Count is the steps by which it grew, and Callers have their shares in a sample.
	Sampled bool `json:"sampled"`
	// Unconfirmed says that the sample is only of the calls that found the heap full, which may not be to blame.
	Unconfirmed bool `json:"unconfirmed"`
	// Unexplained says what grows, if no call does it. There is no Stack then.
	Unexplained string `json:"unexplained"`
	// Limit is the one that the growth reaches first, if any is known: memlock,
	// cgroup, ram, gpu, bar1 or regions. The time counts from the end of the growth.
	Limit          string   `json:"limit"`
	LimitValue     int64    `json:"limit_value"`
	SecondsToLimit float64  `json:"seconds_to_limit"`
	Devices        []string `json:"devices"`
	Processes      []int    `json:"processes"`
	Ranks          []int    `json:"ranks"`
	// Spread is over its ranks, and Outliers are those that have over three times the median.
	Spread   Spread  `json:"spread"`
	Outliers []int   `json:"outliers"`
	Curve    Curve   `json:"-"`     // in the process that has the most
	Stack    []Frame `json:"stack"` // innermost first
	// OwnFrame is the index in Stack of the innermost frame outside the known libraries, or -1.
	OwnFrame int `json:"own_frame"`
	// SiteFrame is that of the function whose memory it is, which can be in a library, or -1.
	SiteFrame int `json:"site_frame"`
	// StackCut says why Stack does not reach the thread's start. It is empty if it does.
	StackCut string `json:"stack_cut"`
	// Callers are the stacks that the finding joins, heaviest first.
	Callers []Caller `json:"callers"`
	// OtherStack is the second party, and OtherParty is a sentence that says which.
	OtherStack    []Frame `json:"other_stack"`
	OtherOwnFrame int     `json:"other_own_frame"`
	OtherParty    string  `json:"other_party"`
	// Linked has the indexes of the findings that have the same cause.
	Linked []int `json:"linked"`
	// Library is the one that acquired the memory, or else the user's module.
	Library        string    `json:"library"`
	LibraryVersion string    `json:"library_version"`
	Evidence       string    `json:"evidence"`
	Advice         string    `json:"advice"`
	Settings       []Setting `json:"settings"` // any one of which bounds the growth
}

// Caller is one stack's part of a finding.
type Caller struct {
	Share     float64 `json:"share"` // of the finding's bytes, from 0 to 1
	Count     int64   `json:"count"`
	Bytes     int64   `json:"bytes"`
	Stack     []Frame `json:"stack"`
	OwnFrame  int     `json:"own_frame"`
	SiteFrame int     `json:"site_frame"`
}

// Setting is an environment variable of a library.
type Setting struct {
	Name         string `json:"name"`
	Suggested    string `json:"suggested"`
	Current      string `json:"current"` // empty if the job's environment does not have it
	Default      string `json:"default"`
	NeedsRestart bool   `json:"needs_restart"`
}

// Frame is one function call in a stack. What is not known is empty or 0.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file"` // without its folder
	Line     int    `json:"line"`
	Module   string `json:"module"`
	// Library is the known library that the frame is in. It is empty for the user's code.
	Library string `json:"library"`
	// Inlined frames share their address with the frame after them.
	Inlined    bool   `json:"inlined"`
	FilePath   string `json:"file_path"`
	ModulePath string `json:"module_path"`
	BuildID    string `json:"build_id"`
	// Address is as the module's file has it, so addr2line takes it.
	Address uint64 `json:"address"`
}

// Site is what one stack acquired on one device in one process.
type Site struct {
	Process   int
	Kind      string
	Device    string
	Library   string // as in Usage.PeakBytesByLibrary
	Sampled   bool
	Stack     []Frame // empty for what existed before the attach
	SiteFrame int     // as in Finding
	StackCut  string
	Acquired  Amount
	InUse     Amount // at Options.InUseAt
	Leaked    Amount // its part of a finding with the verdict Leak
}

// Amount is a number of objects and their size.
type Amount struct {
	Count, Bytes int64
}

// Special values of Options.InUseAt.
const (
	AtPeak time.Duration = 0         // each process's own peak of each kind
	AtEnd  time.Duration = 1<<63 - 1 // when each process ended, or the trace did
)
