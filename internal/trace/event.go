package trace

import "time"

// Op is what an event does to an object. The numbers are part of the file format.
type Op uint8

// The operations.
const (
	OpAcquire          Op = iota + 1 // of a new object
	OpRelease                        // of the object with this handle
	OpChange                         // in place; the New flags say what changed
	OpImport                         // of a view of an object that exists elsewhere
	OpUnimport                       // drops a view and leaves the object
	OpExport                         // makes an object importable
	OpCloseDomain                    // frees only the domain: it fails while that has objects
	OpCloseContext                   // frees every object of the context
	OpAdopt                          // not a call: the kernel listed an object older than the probes
	OpVanish                         // not a call: the kernel no longer lists the object
	OpOpenContext                    // creates a CUDA context, or retains a primary one
	OpDropContext                    // releases one reference to a primary context
	OpRetain                         // adds a reference to the object that is mapped at Address
	OpMap                            // maps the object at Address
	OpUnmap                          // unmaps whatever is mapped in the range
	OpCloseDescriptors               // from Handle on, Length of them
	OpCopyDescriptor                 // Descriptor becomes a copy of Handle
	OpReserve                        // maps a range that can't be touched yet
	OpCommit                         // makes writable whatever is reserved in the range
	OpBreak                          // the heap now ends at Address
	OpResize                         // what was at Offset, with Context bytes if that is known, is now at Address
	OpDiscard                        // the range stays mapped and loses its pages
)

// Flags qualify an event. The bits are part of the file format.
type Flags uint32

// The flags.
const (
	FlagFailed          Flags = 1 << iota // the call changed nothing, and Error says why
	FlagOnDemand                          // pages are not pinned
	FlagDMABuf                            // the memory is a dma-buf: Descriptor and Offset are set
	FlagUnlisted                          // RDMA netlink does not list objects of this sort
	FlagUnreadable                        // an argument could not be read, and is 0
	FlagSizeUnknown                       // the kernel did not give the length
	FlagNewRange                          // an OpChange replaced Address and Length
	FlagNewDomain                         // it replaced Domain
	FlagNewAccess                         // it replaced Access
	FlagOutlivesContext                   // stream-ordered and VMM memory
	FlagHost                              // VMM memory that is not on a GPU
	FlagImported                          // the memory is another process's; Token says whose
	FlagRegistered                        // host memory that the driver only registered
	FlagPrimary                           // the context is a device's primary one, and Handle is the device
	FlagDescriptor                        // the export is a descriptor, which holds the memory until it is closed

	// The ledger sets these three, so only a checkpoint's events have them.

	FlagOnGPU          // a registration of GPU memory
	FlagDoubtful       // a context went that may have been its own
	FlagHandleReleased // cuMemRelease has been called for it

	// These are for host memory.

	FlagHeap     // an allocator's growth, charged to the call that found it short
	FlagShared   // other processes can map it too
	FlagReplaces // whatever was mapped in the range is gone

	// FlagRepeats marks a dma-buf of a range that another open one has. Only the ledger sets it.
	FlagRepeats
)

// Condition is something wrong with a live object. The numbers are part of the file format.
type Condition uint8

// The conditions.
const (
	Sound           Condition = iota // nothing is wrong
	MemoryFreed                      // what it registers, exports or imports has been freed
	AddressReused                    // and the address has been allocated again
	HiddenReference                  // it is released and unmapped, and yet something holds it
	Duplicate                        // its range is registered already, in the same domain and with the same rights
)

// Event is one finished call of a probed function, or a correction from the kernel.
type Event struct {
	Time     time.Duration // when the call returned, from the start of the trace
	Duration time.Duration // of the call

	Handle  uint64 // what the release call is given, such as the ibv_mr's address
	Address uint64
	Length  uint64 // in bytes
	Offset  uint64 // into the dma-buf
	Domain  uint64 // the protection domain
	Context uint64 // the device context
	Token   uint64 // equal in an export and its imports

	Process    ID
	Stack      ID // its first frame is the probed function
	Device     ID
	Thread     uint32
	Weight     uint32 // how many such blocks a sampled one stands for; 0 counts as 1
	Access     uint32 // a registration's rights
	LKey, RKey uint32 // a registration's local and remote keys
	Descriptor int32  // a file descriptor
	Error      int32  // errno, or the status that the call returned
	Flags      Flags
	Op         Op
	Kind       Kind

	// The ledger sets the rest, so only a checkpoint's events have them.
	Condition  Condition
	References int32         // beyond the first
	Other      ID            // the stack of the second party to the condition
	Since      time.Duration // when the condition began
}

// Has reports whether any of the flags is set.
func (e *Event) Has(flags Flags) bool { return e.Flags&flags != 0 }

// Bytes is the memory that the object holds, as requested.
func (e *Event) Bytes() int64 { return BytesHeld(e.Length, e.Flags) }

// ImpossibleLength is beyond any real object's. The bound keeps sums from overflowing.
const ImpossibleLength = 1 << 52

// BytesHeld is the memory that an object with a length and flags holds:
// none if it is paged on demand, or if its length can't be true.
func BytesHeld(length uint64, flags Flags) int64 {
	if flags&(FlagOnDemand|FlagRepeats) != 0 || length >= ImpossibleLength {
		return 0
	}
	return int64(length)
}
