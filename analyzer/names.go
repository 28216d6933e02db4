package analyzer

// The fields that hold these names are plain strings. A later release can add names, and never changes one.

// The kinds of memory: the values of [Finding.Kind], [Site.Kind] and [Outlier.Kind], and the keys of
// [Report.Triage] and [Process.Kinds].
const (
	KindMR          = "mr"           // RDMA registrations, or memory regions
	KindCUDAPinned  = "cuda_pinned"  // host buffers that CUDA has pinned
	KindCUDADevice  = "cuda_device"  // GPU memory from cuMemAlloc and its like
	KindCUDAManaged = "cuda_managed" // unified memory
	KindCUDAVMM     = "cuda_vmm"     // GPU memory from cuMemCreate
	KindCUDAIPC     = "cuda_ipc"     // GPU memory that is imported from another process
	KindDMABuf      = "dmabuf"       // descriptors that export GPU memory
	KindGDR         = "gdr"          // gdrcopy's pins
	KindHost        = "host"         // the heap and the mappings

	// These are RDMA's other objects. They are counted, and have no bytes.
	KindQP           = "qp"            // queue pairs
	KindCQ           = "cq"            // completion queues
	KindSRQ          = "srq"           // shared receive queues
	KindPD           = "pd"            // protection domains
	KindAH           = "ah"            // address handles
	KindMW           = "mw"            // memory windows
	KindCompChannel  = "comp_channel"  // completion channels
	KindVerbsContext = "verbs_context" // device contexts
	KindCMID         = "cm_id"         // rdma_cm's connection identifiers
	KindCMChannel    = "cm_channel"    // rdma_cm's event channels
)

// The rules: the values of [Finding.Rule].
const (
	RuleGrowth               = "growth"                 // what a site holds over time: it piles up, or it does not
	RuleFreedWhileRegistered = "freed-while-registered" // memory was freed under a registration
	RuleStaleRegistration    = "stale-registration"     // the same, and its address is in use again
	RuleIPCOutlivesOwner     = "ipc-outlives-owner"     // an import keeps memory that its owner has freed
	RuleHiddenReference      = "hidden-reference"       // a reference or a descriptor keeps freed GPU memory
	RuleDuplicate            = "duplicate"              // one range is registered again and again
	RuleUnreleased           = "unreleased"             // objects were held to the end, which alone is benign
	RuleFailedAcquire        = "failed-acquire"         // a call that acquires memory failed
	RuleFailedRelease        = "failed-release"         // a call that releases memory failed
)

// What can grow with no traced call to explain it: the values of [Finding.Unexplained].
const (
	UnexplainedFirstTouch       = "first-touch"       // pages of an older mapping become resident
	UnexplainedCopyOnWrite      = "copy-on-write"     // pages that were shared since a fork are copied
	UnexplainedSharedMemory     = "shared-memory"     // the cgroup's or the machine's tmpfs files and segments
	UnexplainedKernelMemory     = "kernel-memory"     // what the kernel charges to the cgroup for itself
	UnexplainedGPUMemory        = "gpu-memory"        // nvidia-smi's figure for the process
	UnexplainedPinned           = "pinned"            // the process's VmPin
	UnexplainedRegions          = "regions"           // registrations that only the kernel lists
	UnexplainedQueuePairs       = "queue-pairs"       // RDMA queue pairs
	UnexplainedCompletionQueues = "completion-queues" // RDMA completion queues
	UnexplainedDomains          = "domains"           // RDMA protection domains
	UnexplainedJobMemory        = "job-memory"        // the sum over processes that are each level

	// These are counts, and their findings' Kind is [KindHost].
	UnexplainedProcesses         = "processes"          // the job's running processes
	UnexplainedZombies           = "zombies"            // children that have ended and were not waited for
	UnexplainedThreads           = "threads"            // running threads
	UnexplainedThreadStacks      = "thread-stacks"      // stacks of threads that were not joined
	UnexplainedSockets           = "sockets"            // open sockets
	UnexplainedPipes             = "pipes"              // open ends of pipes
	UnexplainedIOUring           = "io-uring"           // open io_uring rings
	UnexplainedEventDescriptors  = "event-descriptors"  // eventfd, epoll, timerfd and their like
	UnexplainedFiles             = "files"              // open files, folders and memfds
	UnexplainedDeviceDescriptors = "device-descriptors" // open devices, RDMA event channels and dma-bufs
	UnexplainedDescriptors       = "descriptors"        // descriptors of no one type
	UnexplainedFileMappings      = "file-mappings"      // mappings of files and shared memory
	UnexplainedMappings          = "mappings"           // mappings of no one type
)

// The limits that growth can reach: the values of [Finding.Limit] and [Curve.Limit].
const (
	LimitMemlock = "memlock" // the process's RLIMIT_MEMLOCK
	LimitRegions = "regions" // the adapter's max_mr, which is a number and not a size
	LimitCgroup  = "cgroup"  // the cgroup's memory limit, or its memory.high if that is lower
	LimitRAM     = "ram"     // the machine's memory
	LimitGPU     = "gpu"     // the GPU's memory
	LimitBAR1    = "bar1"    // the window through which adapters and the CPU reach a GPU's memory

	// These are numbers too.
	LimitAdapter   = "adapter"    // the adapter's limit on the finding's kind, such as max_qp
	LimitOpenFiles = "open-files" // the process's RLIMIT_NOFILE
	LimitMapCount  = "map-count"  // vm.max_map_count
	LimitPIDs      = "pids"       // the cgroup's pids.max
)

// How a kind of memory was watched: the values of [Usage.Watched].
const (
	WatchedProbes  = "probes"  // every call was seen
	WatchedPartial = "partial" // calls were lost, or a probe was missing for some of the time
	WatchedSampled = "sampled" // only totals or samples were seen
	WatchedNo      = "no"      // nothing is known
)

// How a heap was seen: the values of [Usage.HeapMethod] and [Finding.HeapMethod].
const (
	HeapMethodPreload = "preload" // the preloaded library sampled its blocks, and followed each to its release
	HeapMethodWindow  = "window"  // every call of malloc and free was probed, in the window of --heap
	HeapMethodSample  = "sample"  // those calls were probed in short samples
	HeapMethodSteps   = "steps"   // only the calls that found the heap full were seen
)

// How a process ended: the values of [Process.End].
const (
	EndRunning   = "running"    // it outlived the trace
	EndExited    = "exited"     // see [Process.ExitCode]
	EndKilled    = "killed"     // see [Process.Signal]
	EndOOMKilled = "oom-killed" // the kernel killed it for lack of memory
	EndExec      = "exec"       // it replaced itself with another program
	EndUnknown   = "unknown"    // it was found to be gone
)
