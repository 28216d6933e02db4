// Package profiles turns an analysis into a pprof profile. The profile carries
// its own symbols, so pprof needs none of the job's files.
package profiles

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/mrtrace/mrtrace/analyzer"
)

// Options are the settings of a profile. The zero value is the default.
type Options struct {
	// Kind selects one kind of memory, such as "mr". Empty selects all.
	Kind string
}

// Build returns a profile with the sample types inuse_space (the default),
// inuse_objects, alloc_space, alloc_objects, leaked_space and leaked_objects,
// and the string labels kind, library, rank, host, pid, device and sampled.
// Kinds overlap, so each is a root frame of its own and their sum means nothing.
func Build(report *analyzer.Report, options Options) *profile.Profile {
	b := &builder{
		profile:  &profile.Profile{DefaultSampleType: "inuse_space", PeriodType: &profile.ValueType{Type: "space", Unit: "bytes"}, Period: 1, Comments: slices.Clone(report.Warnings)},
		mappings: map[mappingKey]*profile.Mapping{}, functions: map[functionKey]*profile.Function{}, locations: map[locationKey]*profile.Location{},
	}
	for _, name := range []string{"inuse", "alloc", "leaked"} {
		b.profile.SampleType = append(b.profile.SampleType,
			&profile.ValueType{Type: name + "_space", Unit: "bytes"}, &profile.ValueType{Type: name + "_objects", Unit: "count"})
	}
	for _, site := range report.Sites {
		if options.Kind == "" || options.Kind == site.Kind {
			b.addSample(site, report.Processes[site.Process])
		}
	}
	// pprof takes the first mapping for the program.
	slices.SortStableFunc(b.profile.Mapping, func(a, b *profile.Mapping) int { return strings.Count(a.File, ".so") - strings.Count(b.File, ".so") })
	return b.profile
}

type builder struct {
	profile   *profile.Profile
	mappings  map[mappingKey]*profile.Mapping
	functions map[functionKey]*profile.Function
	locations map[locationKey]*profile.Location
}

type (
	mappingKey  struct{ path, buildID string }
	functionKey struct{ name, file string }
	locationKey struct {
		mappingKey
		address  uint64
		function string
	}
)

func (b *builder) addSample(site analyzer.Site, process analyzer.Process) {
	sample := &profile.Sample{
		Value: []int64{site.InUse.Bytes, site.InUse.Count, site.Acquired.Bytes, site.Acquired.Count, site.Leaked.Bytes, site.Leaked.Count},
		// Strings, since pprof drops a numeric label of 0.
		Label: map[string][]string{"kind": {site.Kind}, "library": {site.Library}, "host": {process.Host}, "pid": {strconv.Itoa(process.PID)}},
	}
	if process.Rank != nil {
		sample.Label["rank"] = []string{strconv.Itoa(*process.Rank)}
	}
	if site.Sampled {
		sample.Label["sampled"] = []string{"true"}
	}
	if site.Device != "" {
		sample.Label["device"] = []string{site.Device}
	}

	frames := slices.Clone(site.Stack)
	if site.Kind == "host" && site.SiteFrame > 0 { // as in other heap profiles, the allocator is left out
		frames = frames[site.SiteFrame:]
	}
	if len(frames) == 0 {
		frames = append(frames, analyzer.Frame{Function: "[before attach]"})
	} else if site.StackCut != "" {
		frames = append(frames, analyzer.Frame{Function: "[stack cut]"})
	}
	frames = append(frames, analyzer.Frame{Function: site.Kind})
	for len(frames) > 0 {
		end := slices.IndexFunc(frames, func(f analyzer.Frame) bool { return !f.Inlined }) + 1
		sample.Location, frames = append(sample.Location, b.location(frames[:end])), frames[end:]
	}
	b.profile.Sample = append(b.profile.Sample, sample)
}

// location takes the frames that share one address.
func (b *builder) location(frames []analyzer.Frame) *profile.Location {
	first := frames[0]
	key := locationKey{mappingKey{first.ModulePath, first.BuildID}, first.Address, first.Function}
	if known := b.locations[key]; known != nil {
		return known
	}
	location := &profile.Location{ID: uint64(len(b.profile.Location) + 1), Address: first.Address}
	if first.ModulePath != "" {
		location.Mapping = b.mapping(key.mappingKey)
		location.Mapping.Limit = max(location.Mapping.Limit, first.Address+1)
	}
	for _, frame := range frames {
		name := cmp.Or(frame.Function, cmp.Or(frame.Module, "[unknown]")+"+0x"+strconv.FormatUint(frame.Address, 16))
		location.Line = append(location.Line, profile.Line{Function: b.function(functionKey{name, frame.FilePath}), Line: int64(frame.Line)})
	}
	b.profile.Location, b.locations[key] = append(b.profile.Location, location), location
	return location
}

func (b *builder) mapping(key mappingKey) *profile.Mapping {
	if b.mappings[key] == nil {
		b.mappings[key] = &profile.Mapping{
			ID: uint64(len(b.profile.Mapping) + 1), File: key.path, BuildID: key.buildID,
			HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
		}
		b.profile.Mapping = append(b.profile.Mapping, b.mappings[key])
	}
	return b.mappings[key]
}

func (b *builder) function(key functionKey) *profile.Function {
	if b.functions[key] == nil {
		// With no SystemName, pprof leaves the name as it is.
		b.functions[key] = &profile.Function{ID: uint64(len(b.profile.Function) + 1), Name: key.name, Filename: key.file}
		b.profile.Function = append(b.profile.Function, b.functions[key])
	}
	return b.functions[key]
}
