package profiles

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/mrtrace/mrtrace/analyzer"
)

// builder fills a profile in, with each mapping, function and location once.
type builder struct {
	profile   *profile.Profile
	mappings  map[mappingKey]*profile.Mapping
	functions map[functionKey]*profile.Function
	locations map[locationKey]*profile.Location
}

type mappingKey struct{ path, buildID string }

type functionKey struct{ name, file string }

type locationKey struct {
	mapping mappingKey
	address uint64
	// These tell apart the frames that have no address.
	function functionKey
	line     int
}

func newBuilder() *builder {
	return &builder{
		profile: &profile.Profile{
			SampleType: []*profile.ValueType{
				{Type: "inuse_space", Unit: "bytes"}, {Type: "inuse_objects", Unit: "count"},
				{Type: "alloc_space", Unit: "bytes"}, {Type: "alloc_objects", Unit: "count"},
				{Type: "leaked_space", Unit: "bytes"}, {Type: "leaked_objects", Unit: "count"},
			},
			DefaultSampleType: "inuse_space",
			PeriodType:        &profile.ValueType{Type: "space", Unit: "bytes"},
			Period:            1,
		},
		mappings:  map[mappingKey]*profile.Mapping{},
		functions: map[functionKey]*profile.Function{},
		locations: map[locationKey]*profile.Location{},
	}
}

// finish puts shared libraries last, since pprof takes the first mapping for the program.
func (b *builder) finish() *profile.Profile {
	slices.SortStableFunc(b.profile.Mapping, func(x, y *profile.Mapping) int {
		return strings.Count(x.File, ".so") - strings.Count(y.File, ".so")
	})
	return b.profile
}

// suspectFrame is the whole stack of what has leaked where no line is confirmed.
const suspectFrame = "[unconfirmed]"

// addSite adds a site's samples. The leak of a suspect is real, but is not charged to its stack.
func (b *builder) addSite(site analyzer.Site, labels map[string][]string) {
	if !site.Unconfirmed || site.Leaked == (analyzer.Amount{}) {
		b.addSample(site, labels)
		return
	}
	leak := analyzer.Site{Kind: site.Kind, Stack: []analyzer.Frame{{Function: suspectFrame}}, Leaked: site.Leaked}
	leakLabels := maps.Clone(labels)
	leakLabels["library"] = []string{"unknown"}
	b.addSample(leak, leakLabels)

	site.Leaked = analyzer.Amount{}
	if site.Acquired != (analyzer.Amount{}) || site.InUse != (analyzer.Amount{}) {
		b.addSample(site, labels)
	}
}

func (b *builder) addSample(site analyzer.Site, labels map[string][]string) {
	sample := &profile.Sample{
		Value: []int64{
			site.InUse.Bytes, site.InUse.Count,
			site.Acquired.Bytes, site.Acquired.Count,
			site.Leaked.Bytes, site.Leaked.Count,
		},
		Label: labels,
	}
	if site.Leaked.Bytes > 0 { // what is in use can be mostly reservations that were never touched
		b.profile.DefaultSampleType = "leaked_space"
	}
	frames := shownFrames(site)
	start := 0
	for i, frame := range frames {
		if !frame.Inlined {
			sample.Location = append(sample.Location, b.location(frames[start:i+1]))
			start = i + 1
		}
	}
	b.profile.Sample = append(b.profile.Sample, sample)
}

// shownFrames is a site's stack, innermost first, with its kind as the root.
func shownFrames(site analyzer.Site) []analyzer.Frame {
	frames := slices.Clone(site.Stack)
	// As in other heap profiles, the allocator is left out.
	if first := cmp.Or(site.AllocationFrame, site.SiteFrame); site.Kind == analyzer.KindHost && first > 0 {
		frames = frames[first:]
	}
	switch {
	case len(frames) == 0:
		frames = append(frames, analyzer.Frame{Function: "[before attach]"})
	case site.StackCut != "":
		frames = append(frames, analyzer.Frame{Function: "[stack cut]"})
	}
	return append(frames, analyzer.Frame{Function: site.Kind})
}

// location takes the frames that share one address.
func (b *builder) location(frames []analyzer.Frame) *profile.Location {
	first := frames[0]
	key := locationKey{
		mapping:  mappingKey{path: first.ModulePath, buildID: first.BuildID},
		address:  first.Address,
		function: functionKey{name: first.Function, file: first.FilePath},
		line:     first.Line,
	}
	if known := b.locations[key]; known != nil {
		return known
	}
	location := &profile.Location{ID: uint64(len(b.profile.Location) + 1), Address: first.Address}
	if first.ModulePath != "" {
		location.Mapping = b.mapping(key.mapping)
		location.Mapping.Limit = max(location.Mapping.Limit, first.Address+1)
	}
	for _, frame := range frames {
		location.Line = append(location.Line, profile.Line{Function: b.function(frame), Line: int64(frame.Line)})
	}
	b.locations[key] = location
	b.profile.Location = append(b.profile.Location, location)
	return location
}

func (b *builder) mapping(key mappingKey) *profile.Mapping {
	if known := b.mappings[key]; known != nil {
		return known
	}
	mapping := &profile.Mapping{
		ID:      uint64(len(b.profile.Mapping) + 1),
		File:    key.path,
		BuildID: key.buildID,
		// So that pprof does not look for the file.
		HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
	}
	b.mappings[key] = mapping
	b.profile.Mapping = append(b.profile.Mapping, mapping)
	return mapping
}

func (b *builder) function(frame analyzer.Frame) *profile.Function {
	key := functionKey{name: functionName(frame), file: frame.FilePath}
	if known := b.functions[key]; known != nil {
		return known
	}
	// With no SystemName, pprof leaves the name as it is.
	function := &profile.Function{ID: uint64(len(b.profile.Function) + 1), Name: key.name, Filename: key.file}
	b.functions[key] = function
	b.profile.Function = append(b.profile.Function, function)
	return function
}

func functionName(frame analyzer.Frame) string {
	if frame.Function != "" {
		return frame.Function
	}
	return fmt.Sprintf("%s+%#x", cmp.Or(frame.Module, "[unknown]"), frame.Address)
}
