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
	// Overlaps says whose bytes its bytes are, so that sums count none twice.
	Overlaps Overlap
	// PartOf is the kind that it is reported as, if it is a finer view of that one.
	PartOf Kind
	// Traits say how its objects behave.
	Traits Traits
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
)

var (
	hostLimits = []Limit{LimitCgroup, LimitRAM}
	gpuLimits  = []Limit{LimitGPU}
)

const freeEachBuffer = "Free each buffer when it is done with, on error paths too, " +
	"or allocate the buffers once and reuse them."

var kindTable = [kindLimit]KindInfo{
	KindMR: {
		Name: "mr", Title: "RDMA registrations", Noun: "region",
		Advice: "Deregister each region when its transfer is done, on error paths too, " +
			"or register the buffers once and reuse them.",
		API: APIVerbs, Limits: []Limit{LimitMemlock, LimitRegions}, Overlaps: BorrowedHere,
		Traits: Registers | PinsHostMemory,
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
		API:    APICUDA, Limits: gpuLimits, Overlaps: BorrowedHere, Traits: HeldByDescriptors,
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

// Noun is what one object of the kind is called.
func (k Kind) Noun() string { return k.Info().Noun }
