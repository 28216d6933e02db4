package bpf

import (
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// storeRows gives the programs the table of probes.
func (p *Programs) storeRows() error {
	for row := range probes.Table {
		if err := p.collection.Maps[genMapRows].Put(uint32(row), specOf(&probes.Table[row])); err != nil {
			return err
		}
	}
	return nil
}

// storeSite gives the programs a site, unless they have it, and returns its index.
func (p *Programs) storeSite(site genSite) (uint32, error) {
	if index, known := p.sites[site]; known {
		return index, nil
	}
	index := uint32(len(p.sites))
	if err := p.collection.Maps[genMapSites].Put(index, site); err != nil {
		return 0, err
	}
	p.sites[site] = index
	return index, nil
}

var resultStyles = map[probes.Result]genResultStyle{
	probes.Pointer: genResultStyleRESULT_POINTER,
	probes.Status:  genResultStyleRESULT_STATUS,
	probes.Void:    genResultStyleRESULT_VOID,
}

// specOf is a row as the programs read it: a struct probe_spec.
func specOf(probe *probes.Probe) genProbeSpec {
	spec := genProbeSpec{
		Blob:        sourceOf(probe.Blob),
		Result:      resultStyles[probe.Result],
		Family:      probe.Family(),
		WantsStack:  flag(probe.WantsStack()),
		IsOpaque:    flag(probe.Opaque),
		IsAllocator: flag(probe.Sampled),
		IsPolled:    flag(probe.IsPolled),
	}
	for i, field := range probe.Fields {
		spec.Fields[i] = sourceOf(field)
	}
	for i, source := range probe.Sources() {
		if !source.Set {
			continue
		}
		if source.AtReturn {
			spec.ReadAtReturn |= 1 << i
		} else {
			spec.ReadAtEntry |= 1 << i
		}
	}
	if probe.FollowsDescriptor {
		spec.Descriptor = uint8(probes.Descriptor) + 1 // 0 is for none
	}
	return spec
}

func flag(isSet bool) uint8 {
	if isSet {
		return 1
	}
	return 0
}

func sourceOf(s probes.Source) genSource {
	source := genSource{Hops: uint8(len(s.Loads)), Width: 8}
	copy(source.Offsets[:], s.Loads)
	if s.Narrow {
		source.Width = 4
	}
	switch {
	case s.Argument == probes.ResultValue:
		source.Base = uint8(genSourceBaseBASE_RESULT)
	case s.IsStruct && entry.StructsGoOnStack:
		source.Base = uint8(genSourceBaseBASE_STACK_ARGUMENTS)
	default:
		source.Base = uint8(s.Argument)
	}
	return source
}

// noGuard is REGISTER_COUNT in bpf/x86_64.h and bpf/arm64.h.
const noGuard = uint32(entry.OnStack)

func siteOf(row int, s probes.Site) genSite {
	site := genSite{Row: uint32(row), Depth: s.Depth, GuardRegister: noGuard}
	for i, place := range s.Arguments {
		site.Arguments[i] = genPlace{Reg: uint16(place.Register), Offset: place.Offset}
	}
	if s.Guarded {
		site.GuardRegister = uint32(s.Guard)
		site.GuardValue = s.Constants[s.Guard]
	}
	return site
}
