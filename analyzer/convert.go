package analyzer

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/merge"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The stages have types of their own, which can change where the public ones can't. This
// file converts between the two. It copies everything, so a caller can never reach a stage's memory.

// schema is the version of the JSON report.
const schema = 1

func filterOf(options Options) filter.Filter {
	f := filter.Filter{Base: filter.Baseline{}}
	for _, s := range options.Suppressions {
		f.Suppressions = append(f.Suppressions, filter.Suppression{Pattern: s.Pattern, File: s.File, Line: s.Line})
	}
	if options.Base != nil {
		for i := range options.Base.Findings {
			f.Base.Add(baseFindingOf(&options.Base.Findings[i]))
		}
	}
	return f
}

func baseFindingOf(f *Finding) filter.BaseFinding {
	// The frames are read afresh, since what the indexes point to depends on the release that wrote them.
	infoOf := func(stack []Frame) *stacks.Info {
		var kind trace.Kind
		if i := slices.IndexFunc(trace.Kinds(), func(k trace.Kind) bool { return k.String() == f.Kind }); i >= 0 {
			kind = trace.Kinds()[i]
		}
		return stacks.Classify(kind, convertEach(stack, func(f Frame) stacks.Frame { return stacks.Frame(f) }))
	}
	infoOfCaller := func(c Caller) *stacks.Info { return infoOf(c.Stack) }
	return filter.BaseFinding{
		Rule:        f.Rule,
		Unexplained: f.Unexplained,
		Kind:        f.Kind,
		Verdict:     verdict.Verdict(f.Verdict),
		Rate:        float64(f.BytesPerSecond) / float64(len(f.Processes)),
		Unconfirmed: f.Unconfirmed,
		Glimpsed:    f.Sampled && f.HeapMethod != HeapMethodPreload,
		Stack:       infoOf(f.Stack),
		Callers:     convertEach(f.Callers, infoOfCaller),
	}
}

func publish(r *merge.Report) *Report {
	copies := stackCopies{}
	return &Report{
		Schema:       schema,
		Verdict:      Verdict(r.Verdict),
		LostEvents:   r.LostEvents,
		LostSyscalls: r.LostSyscalls,
		LostSamples:  r.LostSamples,
		CutStacks:    r.CutStacks,
		HeapCalls:    r.HeapCalls,
		Triage:       convertValues(r.Triage, func(s rules.Status) Trend { return Trend(s) }),
		Jobs:         convertEach(r.Jobs, publishJob),
		Processes:    convertEach(r.Processes, publishProcess),
		Findings:     convertEach(r.Findings, copies.publishFinding),
		BaseFindings: convertEach(r.BaseFindings, copies.publishFinding),
		Suppressions: convertEach(r.Suppressions, publishSuppression),
		Cgroups:      convertEach(r.Cgroups, publishCgroup),
		GPUs:         convertEach(r.GPUs, func(g merge.GPUTotals) GPUTotals { return GPUTotals(g) }),
		Warnings:     copyOf(r.Warnings),
		Sites:        copies.publishSites(r.Processes),

		UnwatchedHardware: convertEach(r.UnwatchedHardware, func(h merge.Hardware) Hardware { return Hardware(h) }),
	}
}

func publishSuppression(s filter.Suppression) Suppression { return Suppression(s) }

func publishTotal(t growth.Total) Total { return Total(t) }

func publishJob(j merge.Job) Job {
	return Job{
		ID:       j.ID,
		Size:     j.Size,
		Watched:  j.Watched,
		Missing:  copyOf(j.Missing),
		Hosts:    copyOf(j.Hosts),
		Outliers: convertEach(j.Outliers, func(o merge.Outlier) Outlier { return Outlier(o) }),

		LauncherFailed: j.LauncherFailed,
	}
}

func publishCgroup(c merge.Cgroup) Cgroup {
	return Cgroup{
		Host:       c.Host,
		Path:       c.Path,
		Version:    c.Version,
		LimitBytes: c.LimitBytes,
		Totals:     convertValues(c.Totals, publishTotal),
	}
}

func publishProcess(p *merge.Process) Process {
	process := Process{
		ID:       p.ID,
		Host:     p.Host,
		PID:      p.PID,
		Job:      p.Job,
		Command:  p.Command,
		Seconds:  p.Seconds,
		End:      p.End,
		ExitCode: p.ExitCode,
		Signal:   p.Signal,
		Kinds:    make(map[string]Usage, len(p.Kinds)),
		Totals:   convertValues(p.Totals, publishTotal),
	}
	if p.Rank != nil {
		process.Rank = new(*p.Rank)
	}
	for i := range p.Kinds {
		process.Kinds[p.Kinds[i].Kind] = publishUsage(&p.Kinds[i])
	}
	return process
}

func publishUsage(u *merge.Usage) Usage {
	return Usage{
		Watched:            u.Watched,
		HeapMethod:         string(u.HeapMethod),
		Trend:              Trend(u.Status),
		Libraries:          copyOf(u.Libraries),
		Acquired:           u.Acquired,
		Released:           u.Released,
		Failed:             u.Failed,
		BeforeAttach:       u.BeforeAttach,
		Imported:           u.Imported,
		ImplicitlyReleased: u.ImplicitlyReleased,
		PossiblyReleased:   u.PossiblyReleased,
		UnknownReleases:    u.UnknownReleases,
		Live:               u.Live.Count,
		LiveBytes:          u.Live.Bytes,
		PeakBytes:          u.Peak.Bytes,
		Peak:               u.Peak.Count,
		PeakBytesByLibrary: convertValues(u.PeakBytesByLibrary, func(bytes int64) int64 { return bytes }),
		ImportedBytes:      u.ImportedBytes,
		OnGPU:              Coverage(u.OnGPU),
		OnGPUByDevice:      convertValues(u.OnGPUByDevice, func(c merge.Coverage) Coverage { return Coverage(c) }),
		Unexplained:        u.Unexplained.Count,
		UnexplainedBytes:   u.Unexplained.Bytes,
		Errors:             convertEach(u.Errors, func(e merge.CallError) CallError { return CallError(e) }),
		Sizes:              convertEach(u.Sizes, publishSize),
		Curve:              publishCurve(u.Curve),
	}
}

func publishSize(s trace.SizeCount) Size { return Size{Bytes: s.Bytes, Count: s.Peak} }

func publishCurve(c *merge.Curve) Curve {
	if c == nil {
		return Curve{}
	}
	curve := Curve(*c)
	curve.Bytes = slices.Clone(c.Bytes)
	return curve
}

func publishAges(ages []merge.Age) (published []Age) {
	for _, a := range ages {
		published = append(published, Age{From: a.From, To: a.To, Held: Amount(a.Held), Released: Amount(a.Released)})
	}
	return published
}

// stackCopies has one report's copy of each distinct stack, so that thousands of ranks share theirs.
type stackCopies map[*stacks.Info][]Frame

func (copies stackCopies) of(stack *stacks.Info) []Frame {
	frames, isCopied := copies[stack]
	if !isCopied {
		frames = convertEach(stack.Frames, func(f stacks.Frame) Frame { return Frame(f) })
		copies[stack] = frames
	}
	return frames
}

func (copies stackCopies) publishFinding(f merge.Finding) Finding {
	return Finding{
		Rule:            f.Rule,
		Verdict:         Verdict(f.Verdict),
		Kind:            f.Kind,
		Count:           f.Amount.Count,
		Bytes:           f.Amount.Bytes,
		BytesMargin:     f.BytesMargin,
		BytesPerSecond:  f.BytesPerSecond,
		Sampled:         f.Sampled,
		HeapMethod:      string(f.HeapMethod),
		Unconfirmed:     f.Unconfirmed,
		ConfirmWith:     f.ConfirmWith,
		Unexplained:     f.Unexplained,
		Cache:           f.Cache,
		Limit:           f.Limit,
		LimitValue:      f.LimitValue,
		SecondsToLimit:  f.SecondsToLimit,
		Devices:         copyOf(f.Devices),
		Processes:       copyOf(f.Processes),
		Ranks:           copyOf(f.Ranks),
		Spread:          Spread(f.Spread),
		Outliers:        copyOf(f.Outliers),
		Curve:           publishCurve(f.Curve),
		Ages:            publishAges(f.Ages),
		Stack:           copies.of(f.Stack),
		OwnFrame:        ownFrameOf(f.Stack),
		CallFrame:       f.Stack.CallFrame,
		AllocationFrame: f.Stack.Allocation,
		SiteFrame:       f.Stack.Site,
		StackCut:        f.StackEnd.Reason(),
		Callers:         convertEach(f.Callers, copies.publishCaller),
		OtherStack:      copies.of(f.OtherStack),
		OtherOwnFrame:   ownFrameOf(f.OtherStack),
		OtherParty:      f.OtherParty,
		Linked:          copyOf(f.Linked),
		Library:         f.Stack.Owner,
		LibraryVersion:  f.LibraryVersion,
		Call:            f.Stack.Call.Name,
		Objects:         f.Objects,
		ReleaseCall:     f.ReleaseCall,
		SuspectsLibrary: f.SuspectsLibrary,
		Evidence:        f.Evidence,
		Advice:          f.Advice,
		Settings:        convertEach(f.Settings, func(s rules.Setting) Setting { return Setting(s) }),
	}
}

func ownFrameOf(stack *stacks.Info) int {
	if stack.Own < 0 {
		return -1
	}
	return stack.Site
}

func (copies stackCopies) publishCaller(c merge.Caller) Caller {
	return Caller{
		Share:           c.Share,
		Count:           c.Amount.Count,
		Bytes:           c.Amount.Bytes,
		Stack:           copies.of(c.Stack),
		OwnFrame:        ownFrameOf(c.Stack),
		CallFrame:       c.Stack.CallFrame,
		AllocationFrame: c.Stack.Allocation,
		SiteFrame:       c.Stack.Site,
	}
}

func (copies stackCopies) publishSites(processes []*merge.Process) []Site {
	count := 0
	for _, p := range processes {
		count += len(p.Sites)
	}
	sites := make([]Site, 0, count)
	for _, p := range processes {
		for _, s := range p.Sites {
			sites = append(sites, Site{
				Process:         p.ID,
				Kind:            s.Kind.String(),
				Device:          s.Device,
				Library:         merge.OwnerOf(s.Stack),
				Sampled:         s.Sampled,
				Unconfirmed:     s.Unconfirmed,
				Stack:           copies.of(s.Stack),
				SiteFrame:       s.Stack.Site,
				AllocationFrame: s.Stack.Allocation,
				StackCut:        s.StackEnd.Reason(),
				Acquired:        Amount(s.Acquired),
				InUse:           Amount(s.InUse),
				Leaked:          Amount(s.Leaked),
			})
		}
	}
	return sites
}

// The next three never return nil, which JSON would show as null.

func copyOf[T any](items []T) []T { return append([]T{}, items...) }

func convertEach[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func convertValues[From, To any](items map[string]From, convert func(From) To) map[string]To {
	converted := make(map[string]To, len(items))
	for key, item := range items {
		converted[key] = convert(item)
	}
	return converted
}
