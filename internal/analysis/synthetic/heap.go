package synthetic

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Heap is a process that has the preloaded library and no probes. A test gives it every block,
// and the trace has what a sampler would take of them. The same seed gives the same trace.
type Heap struct {
	*rand.Rand
	End float64
	// LostShare of the samples find no room.
	LostShare float64
	// OtherMemory gives the resident bytes that are in no block, at some time. It can be nil.
	OtherMemory func(at float64) int64

	stacks   []string
	stackIDs map[string]trace.ID
	blocks   []Block
}

// Block is one allocation.
type Block struct {
	Size     int64
	From, To float64
	// IsFreedUnseen hides its release from the sampler.
	IsFreedUnseen bool
	// Filled is when its last page is touched, if that is later than From.
	Filled float64

	stack trace.ID
}

// NewHeap returns a process that has no blocks yet.
func NewHeap(end float64, seed uint64) *Heap {
	return &Heap{Rand: rand.New(rand.NewPCG(seed, 0)), End: end, stackIDs: map[string]trace.ID{}}
}

// Block adds one, which can be changed until the next is added. Stack is as in Job.Stacks.
func (h *Heap) Block(stack string, size int64, from, to float64) *Block {
	id := h.stackIDs[stack]
	if id == 0 {
		h.stacks = append(h.stacks, stack)
		id = trace.ID(len(h.stacks))
		h.stackIDs[stack] = id
	}
	h.blocks = append(h.blocks, Block{Size: size, From: from, To: to, stack: id})
	return &h.blocks[len(h.blocks)-1]
}

// Steps returns the times of a loop's steps on a busy machine: they vary in length, and a few are held up.
func (h *Heap) Steps(from, to, period float64) (times []float64) {
	const longestDelay = 0.3
	for at := from; at < to; at += period * (0.75 + h.Float64()/2) {
		times = append(times, at)
		if h.Float64() < min(period, 1)/2 {
			at += longestDelay * h.Float64()
		}
	}
	return times
}

// stackSampler is the sampler's state for one stack.
type stackSampler struct {
	recent float64 // the bytes of about the last second
	at     float64
	held   float64 // as its samples have it
}

// Job returns the process as it would be traced. A quiet stack is seen exactly, and
// one that is busy or holds much ever more sparsely. How sparsely differs from seed to seed.
func (h *Heap) Job() *Job {
	j := &Job{End: h.End, Sampled: true, Preloaded: true}
	for _, stack := range h.stacks {
		j.Stacks = append(j.Stacks, "malloc@libc.so.6 "+stack)
	}
	samplesPerSecond := float64(int(16) << h.IntN(4))
	mostHeld := float64(int(128) << h.IntN(4))
	samplers := make([]stackSampler, len(h.stacks)+1)
	weights := make([]float64, len(h.blocks))
	var lost int64
	for _, c := range h.calls() {
		b := &h.blocks[c.block]
		s := &samplers[b.stack]
		size := float64(b.Size)
		e := trace.Event{Time: Seconds(c.at), Process: 1, Kind: trace.KindHeap, Handle: uint64(c.block + 1)}
		if c.isRelease {
			if weights[c.block] > 0 && !b.IsFreedUnseen {
				s.held -= weights[c.block] * size
				e.Op = trace.OpRelease
				j.Events = append(j.Events, e)
			}
			continue
		}
		s.recent = s.recent*math.Exp(s.at-c.at) + size
		s.at = c.at
		weight := math.Ceil(max(s.recent/samplesPerSecond, s.held/mostHeld) / size)
		if h.Float64()*weight >= 1 {
			continue
		}
		if h.Float64() < h.LostShare {
			lost++
			continue
		}
		weights[c.block] = weight
		s.held += weight * size
		e.Op = trace.OpAcquire
		e.Stack = b.stack
		e.Length = uint64(b.Size)
		e.Weight = uint32(weight)
		j.Events = append(j.Events, e)
	}
	if lost > 0 {
		j.With(&trace.Loss{Process: 1, Samples: lost})
	}
	h.sampleTotals(j)
	return j
}

type call struct {
	at        float64
	block     int
	isRelease bool
}

// calls returns those before the end, in order.
func (h *Heap) calls() (calls []call) {
	for i, b := range h.blocks {
		if b.From <= h.End {
			calls = append(calls, call{b.From, i, false})
		}
		if b.To != Never && b.To <= h.End {
			calls = append(calls, call{b.To, i, true})
		}
	}
	slices.SortStableFunc(calls, func(a, b call) int { return cmp.Compare(a.at, b.at) })
	return calls
}

// sampleTotals adds the kernel's view, from all blocks and not from the samples.
func (h *Heap) sampleTotals(j *Job) {
	const (
		interval = 0.2
		base     = 8 << 20
		header   = 16
	)
	count := int(h.End / interval)
	// These have the changes from one look to the next.
	data := make([]int64, count+1)
	touched := make([]int64, count+1)
	lookAt := func(at float64) int { return min(int(math.Ceil(at/interval)), count) }
	for _, b := range h.blocks {
		first := lookAt(b.From)
		last := count
		if b.To != Never {
			last = lookAt(b.To)
		}
		size := b.Size + header
		data[first] += size
		data[last] -= size
		// A block that is filled over time starts half full, with a copy of the one that it replaces.
		full := max(int(b.Filled/interval), first)
		var before int64
		for i := first; i <= min(full, last); i++ {
			now := size - size/2*int64(full-i)/int64(max(full-first, 1))
			touched[i] += now - before
			before = now
		}
		touched[last] -= before
	}
	mapped := int64(base)
	resident := int64(base)
	for i := range count {
		at := float64(i) * interval
		mapped += data[i]
		resident += touched[i]
		var other int64
		if h.OtherMemory != nil {
			other = h.OtherMemory(at)
		}
		j.With(&trace.Sample{Time: Seconds(at), Process: 1, Readings: []trace.Reading{
			{Metric: trace.MetricAnonymous, Value: resident + other},
			{Metric: trace.MetricData, Value: mapped + other},
		}})
	}
}
