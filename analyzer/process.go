package analyzer

import "time"

// Process is one program that was traced. After an exec, a pid has a second entry
// if the first program made any probed call.
type Process struct {
	// ID is its index in [Report.Processes].
	ID int `json:"id"`
	// Host is the name of the machine that it ran on.
	Host string `json:"host"`
	// PID is its process ID there.
	PID int `json:"pid"`
	// Job is the scheduler's job, or else the launcher's. It is empty if there is neither.
	Job string `json:"job"`
	// Rank is unique only within the job, and a rank's children inherit it. It is nil if there is none.
	Rank *int `json:"rank"`
	// Command is the program's name.
	Command string `json:"command"`
	// Seconds is how long it was traced.
	Seconds float64 `json:"seconds"`
	// End says how it ended: [EndExited], [EndKilled] or one of their like.
	End string `json:"end"`
	// ExitCode is 0 unless it exited.
	ExitCode int `json:"exit_code"`
	// Signal is the number of the one that killed it, or 0.
	Signal int `json:"signal"`
	// Kinds has every kind of memory, such as [KindMR]. Kinds overlap, so never add them up.
	Kinds map[string]Usage `json:"kinds"`
	// Totals are the kernel's figures, as far as they were sampled. "anonymous", "shared", "cached", "kernel"
	// and "pinned" are in bytes. "regions", "queue_pairs", "completion_queues", "domains", "threads",
	// "descriptors" and "mappings" are numbers.
	Totals map[string]Total `json:"totals"`
}

// Usage is what a process did with one kind of memory. With [HeapMethodPreload], the objects of
// [KindHost] are malloc's blocks, by estimate, and the mappings that are not the allocator's.
type Usage struct {
	// Watched says how well it was seen: [WatchedProbes] or one of its like.
	Watched string `json:"watched"`
	// HeapMethod says how the heap was seen: [HeapMethodPreload] or one of its like.
	// It is empty for all kinds but [KindHost], and where there were only the kernel's totals.
	HeapMethod string `json:"heap_method"`
	// Trend says whether it grows.
	Trend Trend `json:"trend"`
	// Libraries names the modules that had probes.
	Libraries []string `json:"libraries"`

	// Acquired counts the objects that traced calls made.
	Acquired int64 `json:"acquired"`
	// Released counts those that traced calls released.
	Released int64 `json:"released"`
	// Failed counts the calls that failed.
	Failed int64 `json:"failed"`
	// BeforeAttach counts the objects that are older than the probes.
	BeforeAttach int64 `json:"before_attach"`
	// Imported counts views of objects that exist elsewhere.
	Imported int64 `json:"imported"`
	// ImplicitlyReleased were freed with their device context, or by another process.
	ImplicitlyReleased int64 `json:"implicitly_released"`
	// PossiblyReleased are counted as live, but may have gone with one of several CUDA contexts.
	PossiblyReleased int64 `json:"possibly_released"`
	// UnknownReleases is the part of Released whose objects were never seen.
	UnknownReleases int64 `json:"unknown_releases"`

	// Live counts the objects that were held when the process ended, or the trace did.
	Live int64 `json:"live"`
	// LiveBytes is their size.
	LiveBytes int64 `json:"live_bytes"`
	// PeakBytes is the most that was held at once.
	PeakBytes int64 `json:"peak_bytes"`
	// Peak is the number of objects at that time. For a kind that has no bytes, it is the highest number.
	Peak int64 `json:"peak"`
	// PeakBytesByLibrary splits PeakBytes by the library, or else the user's
	// module, that acquired them. What has neither is under "unknown".
	PeakBytesByLibrary map[string]int64 `json:"peak_bytes_by_library"`
	// ImportedBytes is the part of LiveBytes that another process has allocated.
	ImportedBytes int64 `json:"imported_bytes"`
	// OnGPU is the GPU memory under the registrations. A byte that is registered twice counts once.
	OnGPU Coverage `json:"on_gpu"`
	// OnGPUByDevice is the same for each adapter, by its name.
	OnGPUByDevice map[string]Coverage `json:"on_gpu_by_device"`

	// Unexplained objects are those that the kernel last listed and no call accounts for.
	Unexplained int64 `json:"unexplained"`
	// UnexplainedBytes is their size.
	UnexplainedBytes int64 `json:"unexplained_bytes"`

	// Errors splits Failed by function and error.
	Errors []CallError `json:"errors"`
	// Sizes are the commonest among the regions that have no stack.
	Sizes []Size `json:"sizes"`
	// Curve is what was held over time. For host memory that is the resident size. JSON leaves it out.
	Curve Curve `json:"-"`
}

// Coverage is an amount of memory at the end and at its peak.
type Coverage struct {
	LiveBytes int64 `json:"live_bytes"` // at the end
	PeakBytes int64 `json:"peak_bytes"` // the most at once
}

// CallError counts the calls of one function that failed in one way.
type CallError struct {
	Function string `json:"function"` // empty if the call has no stack
	Code     int    `json:"code"`     // Linux's errno, or CUDA's status; 0 if it could not be read
	Name     string `json:"name"`     // of the code, such as ENOMEM
	Count    int64  `json:"count"`    // of calls
}

// Size is the most regions of one size that were held at once.
type Size struct {
	Bytes int64 `json:"bytes"` // of each region
	Count int64 `json:"count"` // the most at once
}

// Curve is a size over time, in equal steps. It is empty without [Options.Curves].
type Curve struct {
	From, To   time.Duration // from the start of the trace
	Bytes      []int64       // the most in each step
	Limit      string        // as in [Finding.Limit]
	LimitBytes int64         // 0 or less if there is none
}
