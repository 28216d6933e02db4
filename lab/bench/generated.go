//go:build linux

package main

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// program is what the ranks run. A few of its sites make most calls, and sizes and times are at random.
type program struct {
	name  string
	sites int
	sorts []siteSort
}

var programs = []program{
	{"registrations from 12 sites", 12, []siteSort{hostRegion}},
	{"registrations, CUDA and mappings from 100 sites", 100, []siteSort{
		hostRegion, onDevice, hostRegion, hostMapping, hostRegion, gpuRegion, hostRegion, onDevice, hostRegion, hostMapping,
	}},
}

func (p *program) sortOf(site int) siteSort { return p.sorts[site%len(p.sorts)] }

// generatedJob describes the trace of some ranks.
type generatedJob struct {
	program
	firstRank, ranks, allRanks int
	events                     int
	live                       int           // objects in each rank, once it has started up
	meanGap                    time.Duration // between calls
	leaks                      bool
}

const (
	leakingSite   = 10
	generatedPage = 4096
	gpuPoolBase   = 0x7000 << 32
	hostBase      = 0x7f00 << 32
	gpuBase       = 0x7800 << 32
)

// siteSort is what a site acquires.
type siteSort struct {
	kind             trace.Kind
	onGPU            bool
	acquire, release string
	module           string
}

var (
	hostRegion  = siteSort{trace.KindMR, false, "ibv_reg_mr_iova2", "ibv_dereg_mr", "libibverbs.so.1"}
	gpuRegion   = siteSort{trace.KindMR, true, "ibv_reg_mr_iova2", "ibv_dereg_mr", "libibverbs.so.1"}
	onDevice    = siteSort{trace.KindCUDADevice, true, "cuMemAlloc_v2", "cuMemFree_v2", "libcuda.so.1"}
	hostMapping = siteSort{trace.KindHost, false, "mmap", "munmap", "libc.so.6"}
)

// addressSpace hands out addresses as an allocator does: what was freed last of that size, or else new ones.
type addressSpace struct {
	next  uint64
	freed [64][]uint64
}

func (s *addressSpace) take(length uint64) uint64 {
	class := bits.Len64(length - 1)
	if n := len(s.freed[class]); n > 0 {
		address := s.freed[class][n-1]
		s.freed[class] = s.freed[class][:n-1]
		return address
	}
	s.next += 1 << class
	return s.next - 1<<class
}

func (s *addressSpace) give(address, length uint64) {
	class := bits.Len64(length - 1)
	s.freed[class] = append(s.freed[class], address)
}

type generatedObject struct {
	handle, address, length uint64
	key                     uint32
	site                    int
}

type generatedRank struct {
	id                         trace.ID
	host, gpu, gpuPool, handle addressSpace
	live                       []generatedObject
	keys                       uint32
	totals                     map[trace.Kind]*analyzer.Usage
}

func (r *generatedRank) spaceOf(s siteSort) *addressSpace {
	if s == gpuRegion {
		return &r.gpuPool
	} else if s.onGPU {
		return &r.gpu
	}
	return &r.host
}

type generator struct {
	generatedJob
	*trace.Writer
	random   *rand.Rand
	nextSite *rand.Zipf
	now      time.Duration
}

// write returns what each rank did, by kind.
func (j generatedJob) write(path string) (totals []map[trace.Kind]*analyzer.Usage, _ error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	g := &generator{generatedJob: j, Writer: trace.NewWriter(file), random: rand.New(rand.NewPCG(uint64(j.firstRank), 1))}
	g.nextSite = rand.NewZipf(g.random, 1.1, 4, uint64(g.sites-1))
	g.Write(&trace.Header{TraceID: path, Host: fmt.Sprint("n", j.firstRank/128), PageSize: generatedPage, Probed: trace.Kinds()})
	g.define()
	var ranks []*generatedRank
	for range j.ranks {
		ranks = append(ranks, g.start(len(ranks)))
		totals = append(totals, ranks[len(ranks)-1].totals)
	}
	const sampleInterval, flushInterval = 200 * time.Millisecond, 500 * time.Millisecond // as the tracer's
	for range j.events {
		before := g.now
		g.now += time.Duration(g.random.ExpFloat64() * float64(j.meanGap))
		if g.call(ranks[g.random.IntN(len(ranks))]); g.now/sampleInterval > before/sampleInterval {
			g.sample(ranks)
		}
		if g.now/flushInterval > before/flushInterval {
			g.Write(&trace.Clock{Time: g.now})
			_ = g.Flush() // the last returns any error
		}
	}
	for _, r := range ranks {
		g.Write(&trace.Exit{Time: g.now, Process: r.id})
	}
	g.Write(&trace.Clock{Time: g.now, Final: true})
	return totals, g.Flush()
}

// define gives each site a stack that acquires and one that releases, of 20 frames each.
func (g *generator) define() {
	g.Write(&trace.Device{Name: "mlx5_0"})
	modules, locations := map[string]trace.ID{}, map[string]trace.ID{}
	frame := func(module, function string) trace.ID {
		if modules[module] == 0 {
			modules[module] = trace.ID(len(modules) + 1)
			g.Write(&trace.Module{Name: module, Path: "/opt/software/lib/" + module, BuildID: fmt.Sprintf("%040x", len(modules))})
		}
		if locations[function] == 0 {
			id := trace.ID(len(locations) + 1)
			locations[function] = id
			g.Write(&trace.Location{Module: modules[module], Address: 0x1234 * uint64(id)})
			g.Write(&trace.Symbol{Location: id, Lines: []trace.Line{{Function: function, File: "/build/src/" + function + ".c", Number: uint32(id)}}})
		}
		return locations[function]
	}
	for site := range g.sites {
		s := g.sortOf(site)
		for _, call := range []string{s.acquire, s.release} {
			stack := trace.Stack{Locations: []trace.ID{frame(s.module, call)}}
			for depth := 0; s.kind == trace.KindMR && depth < 9; depth++ {
				stack.Locations = append(stack.Locations, frame("libucp.so.0", fmt.Sprint("ucp_", call, depth)))
			}
			stack.Locations = append(stack.Locations, frame("solver", fmt.Sprint("calls_", call, site)))
			for depth := 1; len(stack.Locations) < 19; depth++ {
				stack.Locations = append(stack.Locations, frame("solver", fmt.Sprint("level", depth, "_", site>>depth)))
			}
			stack.Locations = append(stack.Locations, frame("solver", "main"))
			g.Write(&stack)
		}
	}
}

// start begins a rank, with the pool that its registrations of GPU memory lie in.
func (g *generator) start(i int) *generatedRank {
	const poolSize = 32 << 30
	r := &generatedRank{
		id: trace.ID(i + 1), host: addressSpace{next: hostBase}, gpu: addressSpace{next: gpuBase}, gpuPool: addressSpace{next: gpuPoolBase}, handle: addressSpace{next: 0x5600 << 32},
		totals: map[trace.Kind]*analyzer.Usage{trace.KindMR: {}, trace.KindHost: {}, trace.KindCUDADevice: {}},
	}
	g.Write(&trace.Process{PID: 1000 + uint32(r.id), Command: "solver", Environment: []string{
		"SLURM_JOB_ID=8812", "SLURM_STEP_ID=0", fmt.Sprint("SLURM_PROCID=", g.firstRank+i), fmt.Sprint("SLURM_NTASKS=", g.allRanks),
	}})
	if slices.Contains(g.sorts, gpuRegion) {
		r.totals[trace.KindCUDADevice] = &analyzer.Usage{Acquired: 1, Live: 1, LiveBytes: poolSize}
		g.Write(&trace.Event{Op: trace.OpAcquire, Kind: trace.KindCUDADevice, Process: r.id, Stack: 3, Handle: gpuPoolBase, Address: gpuPoolBase, Length: poolSize})
	}
	return r
}

// call keeps the live set near its size. Half of the releases are of a recent object, and half of any.
func (g *generator) call(r *generatedRank) {
	e := trace.Event{Time: g.now, Process: r.id, Thread: 1000 + uint32(r.id)}
	var o generatedObject
	sign := int64(1)
	if n := len(r.live); n < g.live+g.random.IntN(64) {
		o = g.acquire(r)
		e.Op, e.Stack, e.Address, e.Length = trace.OpAcquire, trace.ID(2*o.site+1), o.address, o.length
	} else {
		i := g.random.IntN(n)
		if g.random.IntN(2) == 0 {
			i = n - 1 - i%8
		}
		o, sign = r.live[i], -1
		r.live[i], r.live = r.live[n-1], r.live[:n-1]
		e.Op, e.Stack = trace.OpRelease, trace.ID(2*o.site+2)
	}
	s := g.sortOf(o.site)
	switch e.Kind, e.Handle = s.kind, o.handle; {
	case s.kind == trace.KindMR:
		if e.Device, e.LKey, e.RKey, e.Domain, e.Context = 1, o.key, o.key, 0x5500<<32, 0x5400<<32; sign > 0 {
			e.Access = 7
		} else {
			r.handle.give(o.handle, 64)
		}
	case s.kind == trace.KindHost && sign < 0:
		e.Op, e.Address, e.Length = trace.OpUnmap, o.address, o.length
	}
	if s.kind != trace.KindHost {
		e.Duration = time.Duration(2000 + g.random.Int64N(4000))
	}
	total := r.totals[s.kind]
	if total.Live, total.LiveBytes = total.Live+sign, total.LiveBytes+sign*int64(o.length); sign > 0 {
		total.Acquired++
	} else {
		total.Released++
		r.spaceOf(s).give(o.address, o.length)
	}
	// One thread's calls don't overlap.
	g.now += e.Duration
	e.Time = g.now
	g.Write(&e)
}

func (g *generator) acquire(r *generatedRank) generatedObject {
	o := generatedObject{site: int(g.nextSite.Uint64())}
	s := g.sortOf(o.site)
	o.length = (1 + g.random.Uint64N(16)) * generatedPage << (o.site % 7)
	o.address = r.spaceOf(s).take(o.length)
	switch s.kind {
	case trace.KindMR:
		r.keys++
		o.handle, o.key = r.handle.take(64), r.keys
	case trace.KindCUDADevice:
		o.handle = o.address
	}
	if !g.leaks || o.site != leakingSite {
		r.live = append(r.live, o)
	}
	return o
}

func (g *generator) sample(ranks []*generatedRank) {
	for _, r := range ranks {
		g.Write(&trace.Sample{Time: g.now, Process: r.id, Readings: []trace.Reading{
			{Metric: trace.MetricAnonymous, Value: 1<<30 + r.totals[trace.KindHost].LiveBytes},
			{Metric: trace.MetricPinned, Value: r.totals[trace.KindMR].LiveBytes},
			{Metric: trace.MetricRegions, Value: r.totals[trace.KindMR].Live},
		}})
	}
}
