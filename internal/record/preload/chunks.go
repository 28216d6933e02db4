package preload

import (
	"sync/atomic"

	"github.com/mrtrace/mrtrace/internal/symbolize/python"
)

// stackReader takes the stacks of either samples or calls out of the shared memory.
type stackReader struct {
	shared *shared

	chunksRead int // in the latest pass
	words      []uint64
	codes      python.Codes
	lacksCodes bool
}

// frames are those of a stack, innermost first.
type frames struct {
	native []uint64 // return addresses
	python []uint64 // as python.Codes takes them
}

// callers returns an address in each native frame's call instruction.
func (f frames) callers() []uint64 {
	callers := make([]uint64, len(f.native))
	for i, returnAddress := range f.native {
		callers[i] = returnAddress - 1
	}
	return callers
}

// takeFrames gives a stack's chunks back. The frames are valid until the next call.
func (r *stackReader) takeFrames(firstChunk, frameCount, pythonWords uint16) (frames, error) {
	words := r.words[:0]
	index := uint64(firstChunk)
	for left := int(frameCount) + int(pythonWords); left > 0; left -= wordsPerChunk {
		// The stacks of one pass all had their chunks when it began, so they can't have more than there are.
		r.chunksRead++
		if index >= chunkCount || r.chunksRead > chunkCount {
			return frames{}, errStack
		}
		c := &r.shared.chunks[index]
		words = append(words, c.words[:min(left, wordsPerChunk)]...)
		next := c.next
		atomic.AndUint64(&r.shared.usedChunks[index/wordBits], ^bitOf(int32(index)))
		index = next
	}
	r.words = words
	return frames{native: words[:frameCount], python: r.learnCodes(words[frameCount:])}, nil
}

// learnCodes returns a stack's Python frames without the descriptions of their code.
func (r *stackReader) learnCodes(words []uint64) []uint64 {
	if len(words) == 0 {
		return nil
	}
	words, knows := r.codes.Learn(words)
	if !knows {
		r.lacksCodes = true
	}
	return words
}

// askForCodes has the library describe each code object again, if one was missing.
func (r *stackReader) askForCodes() {
	if !r.lacksCodes {
		return
	}
	r.lacksCodes = false
	for i := range r.shared.knownCodes {
		atomic.StoreUint64(&r.shared.knownCodes[i], 0)
	}
}
