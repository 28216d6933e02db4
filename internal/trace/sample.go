package trace

import "time"

// Sample is the kernel's own totals for a process, a cgroup or an adapter or,
// with none of these, for the machine. A figure holds until it is given again.
type Sample struct {
	Time     time.Duration `field:"1"`
	Process  ID            `field:"2"`
	Readings []Reading     `field:"3"`
	Cgroup   ID            `field:"4"`
	Device   ID            `field:"5"`
}

// Reading is one figure of a sample.
type Reading struct {
	Metric Metric `field:"1"`
	Value  int64  `field:"2"`
}

// NoLimit is the value of a limit that does not apply.
const NoLimit = -1

// Metric is something that is sampled. Sizes are in bytes. The numbers are part of the file format.
type Metric uint16

// The metrics.
const (
	MetricPinned               Metric = iota + 1 // VmPin
	MetricUnexplainedPinned                      // VmPin less the pages of the ledger's regions
	MetricRegions                                // of a process or an adapter, as RDMA netlink lists them
	MetricRegionBytes                            // their lengths
	MetricUnexplainedRegions                     // listed twice in a row, and not in the ledger
	MetricUnexplainedBytes                       // their lengths
	MetricAnonymous                              // of a process (with swap and huge pages) or a cgroup
	MetricMemlockLimit                           // the soft limit, unless the process is exempt
	MetricGPUMemory                              // as nvidia-smi has it
	MetricUnexplainedGPUMemory                   // that, less what the ledger has
	// MetricShared is tmpfs and other shared memory: a process's resident part, or all of a cgroup's.
	MetricShared
	MetricCached            // other files, likewise
	MetricKernel            // a cgroup's kernel memory
	MetricPrivate           // of a forked process: the written pages that it does not share
	MetricMemoryLimit       // a cgroup's limit, or the machine's RAM
	MetricHeadroom          // what can be had of that, once caches have given way
	MetricCgroup            // the ID of the cgroup that limits a process
	MetricQueuePairs        // of a process, as RDMA netlink lists them
	MetricCompletionQueues  // likewise
	MetricDomains           // protection domains, likewise
	MetricRegionLimit       // the most regions that an adapter takes
	MetricGPUHeadroom       // free on the fullest GPU that a process uses
	MetricGPULimit          // the size of that GPU
	MetricCodeFiles         // rises when a process loads a file of code
	MetricMappings          // the number that a process had when a call failed
	MetricMappingLimit      // the machine's vm.max_map_count
	MetricAddressSpace      // what a process had mapped when a call failed
	MetricAddressSpaceLimit // its RLIMIT_AS
	MetricPeerMemory        // 1 if the machine has a module that lets adapters reach GPU memory
	MetricData              // VmData: private writable memory, resident or not
	MetricWritten           // what a process has written, to anything
	MetricFallocated        // what it has reserved in files in memory
)

// Cgroup is a group of processes whose memory the kernel adds up.
type Cgroup struct {
	Path    string `field:"1"`
	Version uint8  `field:"2"`
}

// Residency is how much of some sites' host memory is resident, judged by a sample of their pages.
type Residency struct {
	Time    time.Duration   `field:"1"`
	Process ID              `field:"2"`
	Sites   []SiteResidency `field:"3"`
}

// SiteResidency is one site's part of a Residency.
type SiteResidency struct {
	Stack    ID    `field:"1"`
	Flags    Flags `field:"2"`
	Mapped   int64 `field:"3"`
	Resident int64 `field:"4"`
}

// GPU is what nvidia-smi says of all the machine's GPUs together, beside what
// the ledger had then, in bytes.
type GPU struct {
	Time          time.Duration `field:"1"`
	Used          int64         `field:"2"`
	Total         int64         `field:"3"`
	Explained     int64         `field:"4"`
	BAR1Used      int64         `field:"5"`
	BAR1Total     int64         `field:"6"`
	BAR1Explained int64         `field:"7"`
}

// MallocSample says whose blocks stayed, of those that a process allocated in a short time.
type MallocSample struct {
	Process ID            `field:"1"`
	From    time.Duration `field:"2"`
	To      time.Duration `field:"3"`
	Calls   int64         `field:"4"`
	Kept    []StackAmount `field:"5"` // largest first
}
