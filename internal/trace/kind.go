package trace

import "strconv"

// Kind is a kind of memory. The numbers are part of the file format.
type Kind uint8

// The kinds of memory. A new one goes just before kindLimit, and gets a row in kindTable: see docs/architecture.md.
const (
	KindMR Kind = iota + 1
	KindCUDAPinned
	KindCUDADevice
	KindCUDAManaged
	KindCUDAVMM
	KindCUDAIPC
	KindDMABuf
	KindGDR
	KindHost
	KindHeap
	KindQueuePair
	KindCompletionQueue
	KindSharedQueue
	KindDomain
	KindAddressHandle
	KindWindow
	KindCompletionChannel
	KindVerbsContext
	KindCMID
	KindCMChannel
	kindLimit
)

// KindInfo is one row of the table of kinds. Code outside this file asks the row what a kind
// is like, and names a kind only for what is peculiar to it.
type KindInfo struct {
	// Name is the kind's key in JSON and its label in pprof. It never changes once released.
	Name string
	// Title heads the kind in a report, and Noun is what one of its objects is called.
	Title, Noun string
	// Advice says what to do about a leak, when nothing is known of the library that made it.
	Advice string
	// Unit is what the kind is measured in.
	Unit Unit
	// API is the interface that makes its objects, which also says how to read an error code.
	API API
	// Limits are those that its growth uses up. A kind that is only counted needs none.
	Limits []Limit
	// OnAdapter is set if an adapter takes only so many of its objects.
	OnAdapter AdapterLimit
	// Descriptors is how many each object keeps open, at least.
	Descriptors int
	// Overlaps says whose bytes its bytes are, so that sums count none twice.
	Overlaps Overlap
	// PartOf is the kind that it is reported as, if it is a finer view of that one.
	PartOf Kind
	// Traits say how its objects behave.
	Traits Traits
}

// AdapterLimit is a member of struct ibv_device_attr, and the metric that has its value.
type AdapterLimit struct {
	Attribute string
	Metric    Metric
}

// Unit is what a kind is measured in.
type Unit uint8

// The units.
const (
	InBytes   Unit = iota // each object has a size
	InObjects             // objects are only counted
)

// API is an interface that makes objects.
type API uint8

// The interfaces. The errors of CUDA and of other libraries are their own codes, and the rest are errno values.
const (
	APIHost API = iota + 1 // system calls and malloc, whose memory is judged by the resident size
	APIVerbs
	APICUDA
	APIGDRCopy
	APIOther // any other library; its kinds have nothing to do with each other
)

// Limit is something that growth can exhaust. The values are those of the JSON report.
type Limit string

// The limits.
const (
	LimitMemlock Limit = "memlock" // the process's RLIMIT_MEMLOCK
	LimitRegions Limit = "regions" // the adapter's max_mr
	LimitAdapter Limit = "adapter" // its limit on any other object, such as max_qp
	LimitCgroup  Limit = "cgroup"
	LimitRAM     Limit = "ram"
	LimitGPU     Limit = "gpu"
	LimitBAR1    Limit = "bar1" // the window through which adapters and the CPU reach a GPU's memory

	// These are limits on a number, and belong to no kind.
	LimitOpenFiles Limit = "open-files" // the process's RLIMIT_NOFILE
	LimitMapCount  Limit = "map-count"  // vm.max_map_count
	LimitPIDs      Limit = "pids"       // the cgroup's pids.max
)

// Overlap says whose bytes a kind's bytes are.
type Overlap uint8

// The overlaps.
const (
	OwnMemory    Overlap = iota // an object is an allocation
	BorrowedHere                // it pins or exports memory that the same process has allocated
	BorrowedPeer                // it maps memory that another process has allocated
)

// Traits is a set of ways in which a kind's objects behave.
type Traits uint16

// The traits.
const (
	// FreedByAddress kinds share CUDA's address space, so a free of one can end an object of another.
	FreedByAddress Traits = 1 << iota
	// EndsWithContext objects go when their CUDA context is destroyed.
	EndsWithContext
	// SharedByHandle objects count references, and can be imported from another process.
	SharedByHandle
	// Registers is of a kind whose objects can pin a range that the job may then free.
	Registers
	// PinsHostMemory objects hold pages of host memory in place, unless they are found to be on a GPU.
	PinsHostMemory
	// MappedSeparately objects get their addresses from OpMap, and live on while they have a mapping.
	MappedSeparately
	// HeldByDescriptors objects have no release call. They end when their last descriptor is closed.
	HeldByDescriptors
	// OfConnections objects can be made for each peer, at its first message.
	OfConnections
)

var (
	hostLimits    = []Limit{LimitCgroup, LimitRAM}
	gpuLimits     = []Limit{LimitGPU}
	adapterLimits = []Limit{LimitAdapter}
)

const freeEachBuffer = "Free each buffer when it is done with, on error paths too, " +
	"or allocate the buffers once and reuse them."

var kindTable = [kindLimit]KindInfo{
	KindMR: {
		Name: "mr", Title: "RDMA registrations", Noun: "region",
		Advice: "Deregister each region when its transfer is done, on error paths too, " +
			"or register the buffers once and reuse them.",
		API: APIVerbs, Limits: []Limit{LimitMemlock, LimitRegions}, Overlaps: BorrowedHere,
		OnAdapter: AdapterLimit{"max_mr", MetricRegionLimit}, Traits: Registers | PinsHostMemory,
	},
	KindCUDAPinned: {
		Name: "cuda_pinned", Title: "CUDA pinned host buffers", Noun: "allocation",
		Advice: "Free or unregister each host buffer when its copies are done, " +
			"or allocate staging buffers once and reuse them.",
		API: APICUDA, Limits: hostLimits, Traits: FreedByAddress | EndsWithContext | Registers | PinsHostMemory,
	},
	KindCUDADevice: {
		Name: "cuda_device", Title: "CUDA device allocations", Noun: "allocation",
		Advice: freeEachBuffer,
		API:    APICUDA, Limits: gpuLimits, Traits: FreedByAddress | EndsWithContext,
	},
	KindCUDAManaged: {
		Name: "cuda_managed", Title: "CUDA managed allocations", Noun: "allocation",
		Advice: freeEachBuffer,
		API:    APICUDA, Limits: hostLimits, Traits: FreedByAddress | EndsWithContext,
	},
	KindCUDAVMM: {
		Name: "cuda_vmm", Title: "CUDA VMM allocations", Noun: "allocation",
		Advice: "The memory goes only when every mapping is unmapped and every handle released. " +
			"Do both for each allocation.",
		API: APICUDA, Limits: gpuLimits, Traits: SharedByHandle | MappedSeparately,
	},
	KindCUDAIPC: {
		Name: "cuda_ipc", Title: "CUDA IPC imports", Noun: "import",
		Advice: "Close each handle as often as it was opened, or have the owner reuse its buffers.",
		API:    APICUDA, Limits: gpuLimits, Overlaps: BorrowedPeer, Traits: EndsWithContext | SharedByHandle,
	},
	KindDMABuf: {
		Name: "dmabuf", Title: "dma-buf descriptors", Noun: "descriptor",
		Advice: "Close each descriptor once it has been registered.",
		API:    APICUDA, Limits: gpuLimits, Descriptors: 1, Overlaps: BorrowedHere, Traits: HeldByDescriptors,
	},
	KindGDR: {
		Name: "gdr", Title: "gdrcopy pins", Noun: "pin",
		Advice: "Call gdr_unpin_buffer for each pin, as each takes BAR1 space.",
		API:    APIGDRCopy, Limits: []Limit{LimitBAR1}, Overlaps: BorrowedHere, Traits: Registers,
	},
	KindHost: {
		Name: "host", Title: "host memory", Noun: "mapping",
		Advice: "Free what this function allocates when it is done with, " +
			"or give it back to its pool, on error paths too.",
		API: APIHost, Limits: hostLimits,
	},
	// The blocks of malloc and its family lie in the mappings of KindHost.
	KindHeap: {
		Name: "host", Title: "host memory", Noun: "block",
		Advice: "Free what this line allocates when it is done with, " +
			"or give it back to its pool, on error paths too.",
		API: APIHost, Limits: hostLimits, PartOf: KindHost,
	},
	KindQueuePair: {
		Name: "qp", Title: "queue pairs", Noun: "queue pair",
		Advice: "Call ibv_destroy_qp for each, also when its connection fails.",
		Unit:   InObjects, API: APIVerbs, Limits: adapterLimits, Traits: OfConnections,
		OnAdapter: AdapterLimit{"max_qp", MetricQueuePairLimit},
	},
	KindCompletionQueue: {
		Name: "cq", Title: "completion queues", Noun: "completion queue",
		Advice: "Call ibv_destroy_cq for each, after its queue pairs have gone; or share one.",
		Unit:   InObjects, API: APIVerbs, Limits: adapterLimits, Traits: OfConnections,
		OnAdapter: AdapterLimit{"max_cq", MetricCompletionQueueLimit},
	},
	KindSharedQueue: {
		Name: "srq", Title: "shared receive queues", Noun: "shared receive queue",
		Advice: "Call ibv_destroy_srq for each, after its queue pairs have gone; or share one.",
		Unit:   InObjects, API: APIVerbs, Limits: adapterLimits,
		OnAdapter: AdapterLimit{"max_srq", MetricSharedQueueLimit},
	},
	KindDomain: {
		Name: "pd", Title: "protection domains", Noun: "protection domain",
		Advice: "Call ibv_dealloc_pd for each, after its objects have gone; or share one.",
		Unit:   InObjects, API: APIVerbs, Limits: adapterLimits,
		OnAdapter: AdapterLimit{"max_pd", MetricDomainLimit},
	},
	KindAddressHandle: {
		Name: "ah", Title: "address handles", Noun: "address handle",
		Advice: "Call ibv_destroy_ah for each once its sends have completed, or keep one for each peer.",
		Unit:   InObjects, API: APIVerbs, Limits: adapterLimits, Traits: OfConnections,
		OnAdapter: AdapterLimit{"max_ah", MetricAddressHandleLimit},
	},
	KindWindow: {
		Name: "mw", Title: "memory windows", Noun: "memory window",
		Advice: "Call ibv_dealloc_mw for each, or bind one again and again.",
		Unit:   InObjects, API: APIVerbs, Limits: adapterLimits,
		OnAdapter: AdapterLimit{"max_mw", MetricWindowLimit},
	},
	KindCompletionChannel: {
		Name: "comp_channel", Title: "completion channels", Noun: "completion channel",
		Advice: "Call ibv_destroy_comp_channel for each, after its completion queues have gone.",
		Unit:   InObjects, API: APIVerbs, Descriptors: 1, Traits: OfConnections,
	},
	KindVerbsContext: {
		Name: "verbs_context", Title: "device contexts", Noun: "device context",
		Advice: "Call ibv_close_device for each, or open the device once.",
		Unit:   InObjects, API: APIVerbs, Descriptors: 2,
	},
	KindCMID: {
		Name: "cm_id", Title: "connection identifiers", Noun: "connection identifier",
		Advice: "Call rdma_destroy_id for each, also for that of a request which is rejected or ignored.",
		Unit:   InObjects, API: APIVerbs, Traits: OfConnections,
	},
	KindCMChannel: {
		Name: "cm_channel", Title: "event channels", Noun: "event channel",
		Advice: "Call rdma_destroy_event_channel for each, after its identifiers have gone; or share one.",
		Unit:   InObjects, API: APIVerbs, Descriptors: 1, Traits: OfConnections,
	},
}

// unknownKind stands for a kind that only a newer mrtrace has.
var unknownKind = KindInfo{Noun: "allocation"}

// Info returns the kind's row, which the caller must not change. That of an unknown kind has only a Noun.
func (k Kind) Info() *KindInfo {
	if k == 0 || k >= kindLimit {
		return &unknownKind
	}
	return &kindTable[k]
}

// Kinds lists the kinds that reports have, in the order of their numbers.
func Kinds() []Kind {
	var kinds []Kind
	for kind := Kind(1); kind < kindLimit; kind++ {
		if kind.Info().PartOf == 0 {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// String returns the kind's name in reports.
func (k Kind) String() string {
	if name := k.Info().Name; name != "" {
		return name
	}
	return "kind_" + strconv.Itoa(int(k))
}

// Has reports whether the kind has any of the traits.
func (k Kind) Has(traits Traits) bool { return k.Info().Traits&traits != 0 }

// IsHost reports whether the kind is plain host memory.
func (k Kind) IsHost() bool { return k.Info().API == APIHost }

// IsVerbsObject reports whether the kind is one of RDMA's that is only counted, such as a queue pair.
func (k Kind) IsVerbsObject() bool { return k.Info().API == APIVerbs && k.Info().Unit == InObjects }

// Noun is what one object of the kind is called.
func (k Kind) Noun() string { return k.Info().Noun }
