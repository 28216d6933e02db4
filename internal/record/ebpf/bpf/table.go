package bpf

import (
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

var resultStyles = map[probes.Result]genResultStyle{
	probes.Pointer: genResultStyleRESULT_POINTER,
	probes.Status:  genResultStyleRESULT_STATUS,
	probes.Void:    genResultStyleRESULT_VOID,
}

func specOf(probe *probes.Probe) genProbeSpec {
	spec := genProbeSpec{Blob: sourceOf(probe.Blob), Result: resultStyles[probe.Result], Family: uint16(probe.Kind)<<8 | uint16(probe.Op)}
	for i, field := range probe.Fields {
		spec.Fields[i] = sourceOf(field)
	}
	for i, source := range append(probe.Fields[:], probe.Blob) {
		if source.Set && source.AtReturn {
			spec.ReadAtReturn |= 1 << i
		} else if source.Set {
			spec.ReadAtEntry |= 1 << i
		}
	}
	if probe.WantsStack() {
		spec.WantsStack = 1
	}
	if probe.Opaque {
		spec.IsOpaque = 1
	}
	if probe.Kind == trace.KindHeap {
		spec.IsAllocator = 1
	}
	if probe.FollowsDescriptor {
		spec.Descriptor = uint8(probes.Descriptor) + 1
	}
	return spec
}

func sourceOf(s probes.Source) genSource {
	source := genSource{Base: uint8(s.Argument), Hops: uint8(len(s.Loads)), Width: 8}
	for hop, offset := range s.Loads {
		source.Offsets[hop] = int16(offset)
	}
	switch s.Argument {
	case probes.ResultValue:
		source.Base = uint8(genSourceBaseBASE_RESULT)
	case probes.StackArguments:
		source.Base = uint8(genSourceBaseBASE_STACK_ARGUMENTS)
	}
	if s.Narrow {
		source.Width = 4
	}
	return source
}

func siteOf(row int, s probes.Site) genSite {
	site := genSite{Row: uint32(row), Depth: s.Depth, GuardRegister: uint32(entry.OnStack)}
	for i, place := range s.Arguments {
		site.Arguments[i] = genPlace{Reg: uint16(place.Register), Offset: place.Offset}
	}
	if s.Guarded {
		site.GuardRegister, site.GuardValue = uint32(s.Guard), s.Constants[s.Guard]
	}
	return site
}
