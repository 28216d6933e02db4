package preload

import (
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// These mirror preload/shared.h, which explains them. A test compares the two.

const (
	sharedMagic   = 0x706165682d74726d
	sharedVersion = 3

	sampleCount        = 32768
	chunkCount         = 32768
	wordsPerChunk      = 31
	noteCount          = 1024
	fingerprintedBytes = 1024
	maxFrames          = 1023
	knownCodeCount     = 8192
	callCount          = 16384
	knownStackCount    = 4096
)

// functionNames has the name of each value of enum allocation.
var functionNames = [...]string{
	"malloc", "calloc", "realloc", "reallocarray", "posix_memalign", "aligned_alloc", "memalign", "valloc", "pvalloc",
	"operator new", "operator new[]", "strdup", "strndup",
}

// stackEnds has the meaning of each value of enum stack_end.
var stackEnds = [...]trace.StackEnd{
	trace.StackWhole, trace.StackTooDeep, trace.StackUnknownCode, trace.StackNoUnwindInfo, trace.StackUnreadable,
	trace.StackDropped,
}

// The values of enum sort.
const (
	sortRow = iota
	sortSyscall
	sortBlock
	sortClose
	sortCopy
)

const backingMemory = 1

// The values of enum blind_spot.
const (
	blindToLoads = 1 << iota
	blindToSlot
	blindToEntry
	blindToLookup
	blindToNamespace
)

type header struct {
	magic        uint64
	version      uint32
	size         uint32
	started      uint64
	allocator    uint64
	address      uint64
	wraps        uint32
	blindSpots   uint32
	latest       uint64
	lostBirths   uint64
	confined     uint32
	closed       uint32
	lostCalls    uint64
	lostSyscalls uint64
	passes       uint64
	_            [4]uint64
	ring         uint64
	_            [15]uint64
}

type sample struct {
	born        uint64
	died        uint64
	address     uint64
	length      uint64
	weight      uint32
	birthThread uint32
	deathThread uint32
	codeVersion uint32
	firstChunk  uint16
	pythonWords uint16
	frameCount  uint16
	function    uint8
	stackEnd    uint8
	_           uint64
}

type call struct {
	ended       uint64
	started     uint64
	callee      uint64
	result      uint64
	inode       uint64
	stack       uint64
	thread      uint32
	errorNumber int32
	codeVersion uint32
	number      uint16
	unreadable  uint16
	firstChunk  uint16
	pythonWords uint16
	frameCount  uint16
	stackEnd    uint8
	sort        uint8
	hasFailed   uint8
	backing     uint8
	isAwaited   uint8
	_           [21]uint8
	fields      [probes.FieldCount]uint64
	blob        [64]byte
}

type chunk struct {
	next  uint64
	words [wordsPerChunk]uint64
}

type fileNote struct {
	version     uint64
	start, end  uint64
	bias        uint64
	fingerprint uint64
}

type shared struct {
	header      header
	usedChunks  [chunkCount / wordBits]uint64
	_           [480]uint64
	usedSamples [sampleCount / wordBits]uint64
	changed     [sampleCount / wordBits]uint64
	samples     [sampleCount]sample
	chunks      [chunkCount]chunk
	notes       [noteCount]fileNote
	knownCodes  [knownCodeCount]uint64
	knownStacks [knownStackCount]uint64
	calls       [callCount]call
}
