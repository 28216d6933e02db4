package preload

import (
	"cmp"
	"errors"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/mrtrace/mrtrace/internal/cpu"
)

const wordBits = 64

// maxLength is beyond any block's. It keeps a length times its weight from overflowing, with maxBytes.
const (
	maxLength = 1 << 48
	maxBytes  = 1 << 50
)

var (
	errSample = errors.New("a sample is malformed")
	errStack  = errors.New("a stack is malformed")
)

// reader takes births and deaths out of the shared memory, as preload/shared.h prescribes. It copies
// each value before it checks it, and a pass costs no more than one over a memory that is honestly full.
type reader struct {
	isReported [sampleCount / wordBits]uint64 // by slot: its birth has been passed on
	isPutOff   [sampleCount / wordBits]uint64 // by slot: it has something later than the last pass's limit

	stackReader
}

func newReader(memory *shared) *reader { return &reader{stackReader: stackReader{shared: memory}} }

// change is a slot's birth or death.
type change struct {
	time    uint64
	slot    int32
	isDeath bool
}

// receiver is told of changes. It must not keep the pointer or the frames. Its error ends the pass.
type receiver interface {
	born(slot int32, s *sample, stack frames) error
	died(slot int32, s *sample)
}

// read passes on what happened up to a time of the process's clock, in order, and gives the room back.
// After an error the memory is corrupt, and must not be read again.
func (r *reader) read(until uint64, to receiver) error {
	changes := r.collect(min(until, atomic.LoadUint64(&r.shared.header.latest)))
	// A death follows its birth, also if their times are equal.
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.time, b.time) })
	r.chunksRead = 0
	defer r.askForCodes()
	var s sample
	for _, c := range changes {
		s = r.shared.samples[c.slot]
		s.address = cpu.Untagged(s.address)
		if c.isDeath {
			s.died = c.time
			to.died(c.slot, &s)
			r.freeSlot(c.slot)
			continue
		}
		s.born = c.time
		if !s.isWellFormed() {
			return errSample
		}
		stack, err := r.takeFrames(s.firstChunk, s.frameCount, s.pythonWords)
		if err != nil {
			return err
		}
		r.isReported[c.slot/wordBits] |= bitOf(c.slot)
		if err := to.born(c.slot, &s, stack); err != nil {
			return err
		}
	}
	return nil
}

func bitOf(index int32) uint64 { return 1 << (index % wordBits) }

// collect lists the changes up to a limit, and puts off the rest.
func (r *reader) collect(limit uint64) (changes []change) {
	for word := range r.shared.changed {
		slots := r.isPutOff[word]
		r.isPutOff[word] = 0
		// Most words are 0, and a load leaves their cache line with the job.
		if changed := &r.shared.changed[word]; atomic.LoadUint64(changed) != 0 {
			slots |= atomic.SwapUint64(changed, 0)
		}
		for ; slots != 0; slots &= slots - 1 {
			slot := int32(word*wordBits + bits.TrailingZeros64(slots))
			changes = r.appendChanges(changes, slot, limit)
		}
	}
	return changes
}

func (r *reader) appendChanges(changes []change, slot int32, limit uint64) []change {
	// In this order, as a death that is seen has a birth to be seen.
	died := atomic.LoadUint64(&r.shared.samples[slot].died)
	born := atomic.LoadUint64(&r.shared.samples[slot].born)
	if born == 0 {
		return changes
	}
	latest := max(born, died)
	isReported := r.isReported[slot/wordBits]&bitOf(slot) != 0
	if !isReported && born <= limit {
		changes = append(changes, change{time: born, slot: slot})
	}
	if latest > limit {
		r.isPutOff[slot/wordBits] |= bitOf(slot)
	} else if died != 0 {
		changes = append(changes, change{time: latest, slot: slot, isDeath: true})
	}
	return changes
}

func (s *sample) isWellFormed() bool {
	hasSize := s.weight > 0 && s.length < maxLength && s.length < maxBytes/uint64(s.weight)
	hasStack := 0 < s.frameCount && s.frameCount <= maxFrames && int(s.stackEnd) < len(stackEnds)
	return s.address != 0 && hasSize && hasStack && int(s.function) < len(functionNames)
}

func (r *reader) freeSlot(slot int32) {
	atomic.StoreUint64(&r.shared.samples[slot].born, 0)
	atomic.StoreUint64(&r.shared.samples[slot].died, 0)
	r.isReported[slot/wordBits] &^= bitOf(slot)
	atomic.AndUint64(&r.shared.usedSamples[slot/wordBits], ^bitOf(slot))
}
