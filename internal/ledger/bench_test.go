package ledger

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// scattered gives each number a page of its own, in no order.
func scattered(number uint64) uint64 { return 2 + number*0x9e3779b1%(1<<32) }

// BenchmarkReplace releases a live object at random, and acquires another. Its B/object is for the whole ledger.
func BenchmarkReplace(b *testing.B) {
	for _, live := range []uint64{40_000, 1_000_000} {
		for _, kind := range []trace.Kind{trace.KindMR, trace.KindCUDADevice, trace.KindHost} {
			b.Run(fmt.Sprintf("%s/%d", kind, live), func(b *testing.B) { benchmarkReplace(b, kind, live) })
		}
	}
}

func benchmarkReplace(b *testing.B, kind trace.Kind, live uint64) {
	l := start(b, trace.Process{})
	e := trace.Event{Kind: kind, Process: 1, Stack: 1, Device: 1, Domain: 1, Length: basePage}
	unmap := hostEvent(trace.OpUnmap, 1, 1, 1)
	call := func(op trace.Op, number uint64) {
		e.Op = op
		e.Time += time.Microsecond
		e.Address = scattered(number) * basePage
		e.Handle = e.Address
		_ = l.ApplyEvent(&e)
		if number%1000 == 0 {
			_ = l.ApplyEvent(unmap) // which has regions indexed by address too
		}
	}
	numbers := make([]uint64, live)
	before := heapInUse()
	for i := range live {
		numbers[i] = i
		call(trace.OpAcquire, i)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for next := live; b.Loop(); next++ {
		i := random.Uint64N(live)
		call(trace.OpRelease, numbers[i])
		call(trace.OpAcquire, next)
		numbers[i] = next
	}
	b.ReportMetric(float64(heapInUse()-before)/float64(live), "B/object")
	runtime.KeepAlive(l)
	runtime.KeepAlive(numbers)
}

// BenchmarkTableAndMap does the same to a million objects in a table and in a map. Its B/object is for that alone.
func BenchmarkTableAndMap(b *testing.B) {
	b.Run("table", func(b *testing.B) {
		var objects table[*Object]
		benchmarkIndex(b, objects.add, objects.get, objects.remove)
	})
	b.Run("map", func(b *testing.B) {
		objects := map[uint64]*Object{}
		benchmarkIndex(b,
			func(o *Object) { objects[o.Handle] = o },
			func(handle uint64) *Object { return objects[handle] },
			func(handle uint64) { delete(objects, handle) })
	})
}

func benchmarkIndex(b *testing.B, add func(*Object), get func(uint64) *Object, remove func(uint64)) {
	const live = 1_000_000
	objects := make([]Object, live)
	before := heapInUse()
	for i := range objects {
		objects[i].Handle = scattered(uint64(i))
		add(&objects[i])
	}
	random := rand.New(rand.NewPCG(1, 1))
	for next := uint64(live); b.Loop(); next++ {
		o := get(objects[random.IntN(live)].Handle)
		remove(o.Handle)
		o.Handle = scattered(next)
		add(o)
	}
	b.ReportMetric(float64(heapInUse()-before)/live, "B/object")
	runtime.KeepAlive(get)
}
