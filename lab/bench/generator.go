//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// generatedJob describes the trace of some ranks. Its events are the same each time.
type generatedJob struct {
	program
	firstRank, ranks int // in this trace
	allRanks         int // in the job
	events           int
	live             int           // objects in each rank, once it has started up
	meanGap          time.Duration // between calls
	leaks            bool          // at leakingSite
}

const (
	leakingSite = 10
	pageSize    = 4096
	handleSize  = 64 // of a struct ibv_mr
	gpuPoolSize = 32 << 30
	gpuPoolSite = 1
)

// Where things lie in a rank.
const (
	contextAddress = 0x5400 << 32
	domainAddress  = 0x5500 << 32
	handleBase     = 0x5600 << 32
	gpuPoolBase    = 0x7000 << 32
	gpuBase        = 0x7800 << 32
	hostBase       = 0x7f00 << 32
)

// rankTotals is what a rank did, which its report must agree with.
type rankTotals map[trace.Kind]*kindTotals

type kindTotals struct{ acquired, released, live, liveBytes int64 }

func (t *kindTotals) acquire(length uint64) {
	t.acquired++
	t.live++
	t.liveBytes += int64(length)
}

func (t *kindTotals) release(length uint64) {
	t.released++
	t.live--
	t.liveBytes -= int64(length)
}

type generatedObject struct {
	handle, address, length uint64
	key                     uint32
	site                    int
}

type generatedRank struct {
	id                          trace.ID
	host, gpu, gpuPool, handles addressSpace
	live                        []generatedObject // but for those that have leaked
	lastKey                     uint32
	totals                      rankTotals
}

func (r *generatedRank) pid() uint32 { return 1000 + uint32(r.id) }

func (r *generatedRank) spaceOf(typ siteType) *addressSpace {
	switch {
	case typ == gpuRegion:
		return &r.gpuPool
	case typ.onGPU:
		return &r.gpu
	default:
		return &r.host
	}
}

type generator struct {
	generatedJob
	writer   *trace.Writer
	random   *rand.Rand
	nextSite *rand.Zipf
	now      time.Duration
}

// write returns what each rank did.
func (j generatedJob) write(path string) ([]rankTotals, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	random := rand.New(rand.NewPCG(uint64(j.firstRank), 1))
	g := &generator{
		generatedJob: j,
		writer:       trace.NewWriter(file),
		random:       random,
		nextSite:     rand.NewZipf(random, 1.1, 4, uint64(j.sites-1)),
	}
	host := fmt.Sprint("n", j.firstRank/ranksOnNode)
	g.writer.Write(&trace.Header{TraceID: path, Host: host, PageSize: pageSize, Probed: trace.Kinds()})
	g.writer.Write(&trace.Device{Name: "mlx5_0"})
	j.writeStacks(g.writer)

	var ranks []*generatedRank
	var totals []rankTotals
	for i := range j.ranks {
		rank := g.startRank(i)
		ranks = append(ranks, rank)
		totals = append(totals, rank.totals)
	}
	g.run(ranks)
	for _, r := range ranks {
		g.writer.Write(&trace.Exit{Time: g.now, Process: r.id})
	}
	g.writer.Write(&trace.Clock{Time: g.now, Final: true})
	return totals, g.writer.Flush()
}

// startRank begins a rank, with the pool that its registrations of GPU memory lie in.
func (g *generator) startRank(i int) *generatedRank {
	r := &generatedRank{
		id:      trace.ID(i + 1),
		host:    addressSpace{next: hostBase},
		gpu:     addressSpace{next: gpuBase},
		gpuPool: addressSpace{next: gpuPoolBase},
		handles: addressSpace{next: handleBase},
		totals:  rankTotals{trace.KindMR: {}, trace.KindHost: {}, trace.KindCUDADevice: {}},
	}
	g.writer.Write(&trace.Process{PID: r.pid(), Command: "solver", Environment: []string{
		"SLURM_JOB_ID=8812",
		"SLURM_STEP_ID=0",
		fmt.Sprint("SLURM_PROCID=", g.firstRank+i),
		fmt.Sprint("SLURM_NTASKS=", g.allRanks),
	}})
	if slices.Contains(g.types, gpuRegion) {
		r.totals[trace.KindCUDADevice].acquire(gpuPoolSize)
		g.writer.Write(&trace.Event{
			Op: trace.OpAcquire, Kind: trace.KindCUDADevice, Process: r.id, Stack: acquireStack(gpuPoolSite),
			Handle: gpuPoolBase, Address: gpuPoolBase, Length: gpuPoolSize,
		})
	}
	return r
}

// run writes the calls, and samples and flushes as often as the tracer does.
func (g *generator) run(ranks []*generatedRank) {
	const (
		sampleInterval = 200 * time.Millisecond
		flushInterval  = 500 * time.Millisecond
	)
	for range g.events {
		before := g.now
		g.now += time.Duration(g.random.ExpFloat64() * float64(g.meanGap))
		g.call(ranks[g.random.IntN(len(ranks))])
		if g.now/sampleInterval > before/sampleInterval {
			g.sample(ranks)
		}
		if g.now/flushInterval > before/flushInterval {
			g.writer.Write(&trace.Clock{Time: g.now})
			_ = g.writer.Flush() // the last returns any error
		}
	}
}

// call keeps the live set near its size.
func (g *generator) call(r *generatedRank) {
	const slack = 64 // objects
	e := trace.Event{Process: r.id, Thread: r.pid()}
	if len(r.live) < g.live+g.random.IntN(slack) {
		g.acquire(r, &e)
	} else {
		g.release(r, &e)
	}
	if e.Kind != trace.KindHost {
		e.Duration = 2*time.Microsecond + time.Duration(g.random.Int64N(int64(4*time.Microsecond)))
	}
	g.now += e.Duration // one thread's calls don't overlap
	e.Time = g.now
	g.writer.Write(&e)
}

// acquire makes an object, and fills its event in.
func (g *generator) acquire(r *generatedRank, e *trace.Event) {
	const readAndWriteAccess = 7
	o := generatedObject{site: int(g.nextSite.Uint64())}
	typ := g.typeOf(o.site)
	o.length = (1 + g.random.Uint64N(16)) * pageSize << (o.site % 7)
	o.address = r.spaceOf(typ).allocate(o.length)
	switch typ.kind {
	case trace.KindMR:
		r.lastKey++
		o.key = r.lastKey
		o.handle = r.handles.allocate(handleSize)
		e.Access = readAndWriteAccess
	case trace.KindCUDADevice:
		o.handle = o.address
	}
	if isLeaked := g.leaks && o.site == leakingSite; !isLeaked {
		r.live = append(r.live, o)
	}
	r.totals[typ.kind].acquire(o.length)

	identify(e, typ.kind, o)
	e.Op = trace.OpAcquire
	e.Stack = acquireStack(o.site)
	e.Address = o.address
	e.Length = o.length
}

// release ends an object, and fills its event in. Half of the time it is a recent one, and otherwise any.
func (g *generator) release(r *generatedRank, e *trace.Event) {
	const recent = 8 // objects
	last := len(r.live) - 1
	i := g.random.IntN(len(r.live))
	if g.random.IntN(2) == 0 {
		i = last - i%recent
	}
	o := r.live[i]
	r.live[i] = r.live[last]
	r.live = r.live[:last]
	typ := g.typeOf(o.site)
	r.spaceOf(typ).free(o.address, o.length)
	r.totals[typ.kind].release(o.length)

	identify(e, typ.kind, o)
	e.Op = trace.OpRelease
	e.Stack = releaseStack(o.site)
	switch typ.kind {
	case trace.KindMR:
		r.handles.free(o.handle, handleSize)
	case trace.KindHost:
		e.Op = trace.OpUnmap
		e.Address = o.address
		e.Length = o.length
	}
}

// identify fills in what both of an object's events have.
func identify(e *trace.Event, kind trace.Kind, o generatedObject) {
	e.Kind = kind
	e.Handle = o.handle
	if kind == trace.KindMR {
		e.Device = 1
		e.LKey = o.key
		e.RKey = o.key
		e.Domain = domainAddress
		e.Context = contextAddress
	}
}

func (g *generator) sample(ranks []*generatedRank) {
	for _, r := range ranks {
		g.writer.Write(&trace.Sample{Time: g.now, Process: r.id, Readings: []trace.Reading{
			{Metric: trace.MetricAnonymous, Value: 1<<30 + r.totals[trace.KindHost].liveBytes},
			{Metric: trace.MetricPinned, Value: r.totals[trace.KindMR].liveBytes},
			{Metric: trace.MetricRegions, Value: r.totals[trace.KindMR].live},
		}})
	}
}
