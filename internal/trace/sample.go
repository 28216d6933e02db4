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

	MetricThreads          // how many a process has
	MetricZombies          // its children that have ended, and that it has not waited for
	MetricDescriptors      // how many it has open
	MetricDescriptorLimit  // its soft RLIMIT_NOFILE
	MetricSockets          // those of its descriptors that are sockets
	MetricPipes            // those that are ends of pipes
	MetricRings            // those of io_uring
	MetricEventDescriptors // those of eventfd, epoll, timerfd, inotify and their like
	MetricFiles            // those of files, folders and memfds
	MetricDevices          // those of devices, RDMA event channels and dma-bufs
	MetricAllMappings      // how many mappings a process has
	MetricFileMappings     // those of files and shared memory, other than code
	MetricStacks           // the anonymous ones with a guard page below, as threads' stacks have
	MetricTaskLimit        // the pids.max of the cgroup with the least room for a process's tasks
	MetricTaskHeadroom     // how many more processes and threads that allows
	MetricProcesses        // of the machine: how many of the traced processes are running
	MetricJobMemory        // of the machine: their anonymous memory; of a forked one, the private

	MetricQueuePairLimit       // the most that an adapter takes
	MetricCompletionQueueLimit // likewise
	MetricSharedQueueLimit     // likewise
	MetricDomainLimit          // likewise
	MetricAddressHandleLimit   // likewise
	MetricWindowLimit          // likewise

	MetricBAR1Limit    // that of the process's GPU that has least of it free
	MetricBAR1Headroom // what that has free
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
// As the blocks are followed, later records with the same From revise it.
type MallocSample struct {
	Process ID            `field:"1"`
	From    time.Duration `field:"2"`
	To      time.Duration `field:"3"`
	Calls   int64         `field:"4"`
	// Kept is in place of the fields below, in traces whose blocks were not followed. The largest come first.
	Kept []StackAmount `field:"5"`

	Checked time.Duration `field:"6"` // when this was what was known
	// Work estimates how long the process would have taken from From to To without probes. LeastWork is a bound.
	Work      time.Duration `field:"7"`
	LeastWork time.Duration `field:"8"`
	Stayed    []Survivors   `field:"9"` // largest first
	// SawFinders says that the stacks that had been finding the heap full were called in it.
	SawFinders bool `field:"10"`
	// OtherAllocator says that the process has one beside glibc's.
	OtherAllocator bool `field:"11"`
}

// Survivors are the blocks of one stack in a MallocSample that have outlived those that the stack frees.
type Survivors struct {
	Stack  ID     `field:"1"`
	Amount Amount `field:"2"`
	// First and Last are when the oldest and the youngest were allocated.
	First time.Duration `field:"3"`
	Last  time.Duration `field:"4"`
	// These are parts of the sample's Work. Over is the first part, whose blocks are old enough to count.
	// In it, Pause is the longest wait for a block, and Idle is the time after the last.
	Over  time.Duration `field:"5"`
	Pause time.Duration `field:"6"`
	Idle  time.Duration `field:"7"`
}
