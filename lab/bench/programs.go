//go:build linux

package main

import (
	"fmt"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// program is what generated ranks run. A few of its sites make most calls, and sizes and times are at random.
type program struct {
	name  string
	sites int
	types []siteType // which the sites take in turn
}

// siteType is what a site acquires, and with which calls.
type siteType struct {
	kind             trace.Kind
	onGPU            bool
	acquire, release string
	module           string
}

var (
	hostRegion  = siteType{trace.KindMR, false, "ibv_reg_mr_iova2", "ibv_dereg_mr", "libibverbs.so.1"}
	gpuRegion   = siteType{trace.KindMR, true, "ibv_reg_mr_iova2", "ibv_dereg_mr", "libibverbs.so.1"}
	gpuBuffer   = siteType{trace.KindCUDADevice, true, "cuMemAlloc_v2", "cuMemFree_v2", "libcuda.so.1"}
	hostMapping = siteType{trace.KindHost, false, "mmap", "munmap", "libc.so.6"}
)

var programs = []program{
	{name: "registrations from 12 sites", sites: 12, types: []siteType{hostRegion}},
	{name: "registrations, CUDA and mappings from 100 sites", sites: 100, types: []siteType{
		hostRegion, gpuBuffer, hostRegion, hostMapping, hostRegion,
		gpuRegion, hostRegion, gpuBuffer, hostRegion, hostMapping,
	}},
}

func (p *program) typeOf(site int) siteType { return p.types[site%len(p.types)] }

// acquireStack and releaseStack are a site's, as writeStacks numbers them.
func acquireStack(site int) trace.ID { return trace.ID(2*site + 1) }
func releaseStack(site int) trace.ID { return trace.ID(2*site + 2) }

func (p *program) writeStacks(w *trace.Writer) {
	frames := &frameWriter{writer: w, modules: map[string]trace.ID{}, locations: map[string]trace.ID{}}
	for site := range p.sites {
		typ := p.typeOf(site)
		w.Write(frames.stack(site, typ, typ.acquire))
		w.Write(frames.stack(site, typ, typ.release))
	}
}

// frameWriter defines each module and function in a trace when it is first used.
type frameWriter struct {
	writer    *trace.Writer
	modules   map[string]trace.ID
	locations map[string]trace.ID // by function
}

// stack has 20 frames. The further out one is, the more sites share it.
func (f *frameWriter) stack(site int, typ siteType, call string) *trace.Stack {
	const (
		frames    = 20
		ucxFrames = 9
	)
	locations := []trace.ID{f.location(typ.module, call)}
	if typ.kind == trace.KindMR {
		for depth := range ucxFrames {
			locations = append(locations, f.location("libucp.so.0", fmt.Sprint("ucp_", call, depth)))
		}
	}
	locations = append(locations, f.location("solver", fmt.Sprint("calls_", call, site)))
	for depth := 1; len(locations) < frames-1; depth++ {
		locations = append(locations, f.location("solver", fmt.Sprint("level", depth, "_", site>>depth)))
	}
	return &trace.Stack{Locations: append(locations, f.location("solver", "main"))}
}

func (f *frameWriter) location(module, function string) trace.ID {
	if f.modules[module] == 0 {
		id := trace.ID(len(f.modules) + 1)
		f.modules[module] = id
		buildID := fmt.Sprintf("%040x", id)
		f.writer.Write(&trace.Module{Name: module, Path: "/opt/software/lib/" + module, BuildID: buildID})
	}
	if f.locations[function] == 0 {
		id := trace.ID(len(f.locations) + 1)
		f.locations[function] = id
		line := trace.Line{Function: function, File: "/build/src/" + function + ".c", Number: uint32(id)}
		f.writer.Write(&trace.Location{Module: f.modules[module], Address: 0x1234 * uint64(id)})
		f.writer.Write(&trace.Symbol{Location: id, Lines: []trace.Line{line}})
	}
	return f.locations[function]
}
