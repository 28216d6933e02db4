package preload

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

// log is a receiver that notes what it is told.
type log struct {
	lines  []string
	frames []uint64 // of the latest birth
}

func (l *log) born(_ int32, s *sample, stack frames) error {
	l.lines = append(l.lines, fmt.Sprint("+", s.address))
	l.frames = slices.Clone(stack.native)
	return nil
}

func (l *log) died(_ int32, s *sample) { l.lines = append(l.lines, fmt.Sprint("-", s.address)) }

func wantPass(t *testing.T, r *reader, until uint64, want ...string) {
	t.Helper()
	var got log
	succeed(t, r.read(until, &got))
	if !slices.Equal(got.lines, want) {
		t.Errorf("got %q, want %q", got.lines, want)
	}
}

func TestChangesComeOnceAndInTheOrderOfTheirTimes(t *testing.T) {
	w := newWriter(t)
	r := newReader(w.shared)
	first := w.allocate(1, 8, 100)
	second := w.allocate(2, 8, 100)
	w.free(second)
	third := w.allocate(3, 8, 100)
	w.free(first)
	wantPass(t, r, math.MaxUint64, "+1", "+2", "-2", "+3", "-1")
	wantPass(t, r, math.MaxUint64)

	w.allocate(4, 8, 100) // in the first one's slot
	w.free(third)
	wantPass(t, r, math.MaxUint64, "+4", "-3")
}

func TestWhatIsLaterThanTheLimitWaitsForTheNextPass(t *testing.T) {
	w := newWriter(t)
	r := newReader(w.shared)
	first := w.allocate(1, 8, 100)
	limit := w.header.latest
	w.free(first)
	w.allocate(2, 8, 100)
	wantPass(t, r, limit, "+1")
	wantPass(t, r, limit)
	wantPass(t, r, math.MaxUint64, "-1", "+2")
}

// Under seccomp the library can't read the clock.
func TestADeathWithAStaleTimeFollowsItsBirth(t *testing.T) {
	w := newWriter(t)
	slot := w.allocate(1, 8, 100)
	w.samples[slot].died = 1
	wantPass(t, newReader(w.shared), math.MaxUint64, "+1", "-1")
}

func TestAStackIsReadWholeAndAllRoomIsGivenBack(t *testing.T) {
	w := newWriter(t)
	r := newReader(w.shared)
	for _, depth := range []int{1, wordsPerChunk, wordsPerChunk + 1, maxFrames} {
		frames := make([]uint64, depth)
		for i := range frames {
			frames[i] = uint64(depth<<16 + i)
		}
		w.free(w.allocate(1, 8, frames...))
		var got log
		succeed(t, r.read(math.MaxUint64, &got))
		if !slices.Equal(got.frames, frames) {
			t.Errorf("a stack of %d frames is read as %x", depth, got.frames)
		}
		if slices.Max(w.usedChunks[:]) != 0 || slices.Max(w.usedSamples[:]) != 0 || w.samples[0].born != 0 {
			t.Errorf("a stack of %d frames has kept its room", depth)
		}
	}
}

func TestAMalformedSampleIsAnError(t *testing.T) {
	for name, damage := range map[string]func(*shared, *sample){
		"no address":        func(_ *shared, s *sample) { s.address = 0 },
		"no weight":         func(_ *shared, s *sample) { s.weight = 0 },
		"impossible length": func(_ *shared, s *sample) { s.length = math.MaxUint64 },
		"impossible bytes":  func(_ *shared, s *sample) { s.weight = math.MaxUint32 },
		"no frames":         func(_ *shared, s *sample) { s.frameCount = 0 },
		"too many frames":   func(_ *shared, s *sample) { s.frameCount = maxFrames + 1 },
		"unknown function":  func(_ *shared, s *sample) { s.function = uint8(len(functionNames)) },
		"unknown end":       func(_ *shared, s *sample) { s.stackEnd = uint8(len(stackEnds)) },
		"first chunk":       func(_ *shared, s *sample) { s.firstChunk = chunkCount },
		"next chunk":        func(m *shared, s *sample) { m.chunks[s.firstChunk].next = 1 << 32 },
	} {
		w := newWriter(t)
		slot := w.allocate(1, 1<<30, make([]uint64, wordsPerChunk+1)...)
		damage(w.shared, &w.samples[slot])
		var got log
		if err := (newReader(w.shared)).read(math.MaxUint64, &got); err == nil || len(got.lines) > 0 {
			t.Errorf("%s: got %q and %v", name, got.lines, err)
		}
	}
}

func TestStacksThatShareChunksCostNoMoreThanAFullMemory(t *testing.T) {
	w := newWriter(t)
	for address := range uint64(1000) {
		slot := w.allocate(address+1, 8, 100)
		w.samples[slot].frameCount = maxFrames // each leads on to chunk 0, which leads to itself
	}
	var got log
	err := (newReader(w.shared)).read(math.MaxUint64, &got)
	if err == nil || len(got.lines)*maxFrames > chunkCount*wordsPerChunk {
		t.Errorf("%d stacks were read, and the error is %v", len(got.lines), err)
	}
}
