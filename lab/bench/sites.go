//go:build linux

package main

import (
	"fmt"
	"os"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// measureSites times `mrtrace report` on ten times as many functions that leak mappings.
func measureSites(b *bench) error {
	const few, many = 500, 5000
	elapsed := map[int]time.Duration{}
	for _, sites := range []int{few, many} {
		path := b.newPath("sites.mrt")
		writeLeakingSites(path, sites)
		cost, r := b.timeReport(5, path)
		if len(r.Findings) != sites {
			return fmt.Errorf("%d sites leak, and the report has %d findings", sites, len(r.Findings))
		}
		elapsed[sites] = cost.elapsed
	}
	ratio := elapsed[many].Seconds() / elapsed[few].Seconds()
	b.print(figure{
		what:     fmt.Sprintf("report on %d leaking sites, against %d", many, few),
		measured: fmt.Sprintf("%.2f s: %.1f times as long", elapsed[many].Seconds(), ratio),
		baseline: fmt.Sprintf("%.2f s", elapsed[few].Seconds()),
		target:   "at most 12 times as long",
		isMet:    ratio <= 12,
	})
	return nil
}

// writeLeakingSites writes a trace in which each function maps a page in each round.
func writeLeakingSites(path string, sites int) {
	const rounds, roundTime, page = 40, 250 * time.Millisecond, 4096
	file := must(os.Create(path))
	w := trace.NewWriter(file)
	w.Write(&trace.Header{TraceID: path, Host: "n1", PageSize: page, Probed: trace.Kinds()})
	w.Write(&trace.Process{PID: 100, Command: "solver"})
	w.Write(&trace.Module{Name: "solver"})
	for id := trace.ID(1); int(id) <= sites+1; id++ {
		line := trace.Line{Function: fmt.Sprint("step", id), File: "solver.c", Number: 1}
		if id == 1 {
			line = trace.Line{Function: "mmap"}
		}
		w.Write(&trace.Location{Module: 1, Address: uint64(id)})
		w.Write(&trace.Symbol{Location: id, Lines: []trace.Line{line}})
		if id > 1 {
			w.Write(&trace.Stack{Locations: []trace.ID{1, id}})
		}
	}
	for i := range rounds * sites {
		e := trace.Event{Op: trace.OpAcquire, Kind: trace.KindHost, Process: 1, Length: page}
		e.Time = roundTime * time.Duration(i) / time.Duration(sites)
		e.Address = uint64(i+1) * 2 * page
		e.Stack = trace.ID(i%sites + 1)
		w.Write(&e)
	}
	w.Write(&trace.Clock{Time: rounds * roundTime, Final: true})
	check(w.Flush())
	check(file.Close())
}
