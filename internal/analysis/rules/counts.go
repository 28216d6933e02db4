package rules

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// counting is what a row of the table of unexplained growth has if it is about something that the kernel
// counts, and limits by number. Unlike the other rows, it can be a leak.
type counting struct {
	metric trace.Metric
	// least is the rise that is worth a doubt. A leak takes twice as much.
	least int64
	// perPeer is how many a rank may make for each other rank, at their first message.
	perPeer int64
	// coveredBy are the rows before it that may have said the same already.
	coveredBy []string
	// isExplainedBy says whether another observation of growth, in an account of some kind,
	// would bring so many more of them with it. It can be nil.
	isExplainedBy func(kind trace.Kind, o *Observation, rise int64) bool
	// madeBy are the functions that make them, and take a little host memory for each.
	madeBy []string
	// isTask is for processes and threads. What piles up in step with those is theirs.
	isTask bool
}

// Use says how much of a limit each object of some row takes.
type Use struct {
	Limit trace.Limit
	Each  float64
}

// The names that other files look up.
const (
	processes    = "processes"
	jobMemory    = "job-memory"
	threads      = "threads"
	threadStacks = "thread-stacks"
	files        = "files"
	fileMappings = "file-mappings"
)

const (
	leastTasks       = 8
	leastDescriptors = 8

	adviceOnOpenFiles = " A higher `ulimit -n` only puts off the error \"Too many open files\"."
	adviceOnMapCount  = " At vm.max_map_count, mmap and malloc fail however much memory is free."
)

var (
	aTask       = []Use{{trace.LimitPIDs, 1}}
	aDescriptor = []Use{{trace.LimitOpenFiles, 1}}
	aMapping    = []Use{{trace.LimitMapCount, 1}}
	aStack      = []Use{{trace.LimitMapCount, 2}} // with its guard page

	threadMakers = []string{"pthread_create", "__pthread_create_2_1", "_dl_allocate_tls", "allocate_stack"}
	streamMakers = []string{"fopen", "fopen64", "__fopen_internal", "_IO_new_fopen", "opendir", "__alloc_dir"}
)

// countRows are the rest of unexplainedTable. Those of the whole job come first, and a total comes after its parts.
var countRows = []Unexplained{
	{
		Name: processes, Headline: "processes pile up", Noun: "process", Uses: aTask,
		Drawn: trace.MetricJobMemory, IsOfJob: true,
		advice: "Have each of these processes end when its work is done, and wait for it (waitpid, or " +
			"Process.join and Pool.close in Python); or reuse a fixed number of children.",
		count: &counting{metric: trace.MetricProcesses, least: leastTasks, isTask: true},
	},
	{
		Name:     jobMemory,
		Headline: "the job's memory grows, though that of no one process does",
		Drawn:    trace.MetricJobMemory, IsOfJob: true,
		advice: "Look for processes that each start larger than those before them, or that outlive their work.",
	},
	{
		Name: "zombies", Headline: "children end and are never waited for", Noun: "zombie", Uses: aTask,
		advice: "Wait for each child (waitpid, pclose, or Popen.wait in Python), or set SIGCHLD to SIG_IGN.",
		count:  &counting{metric: trace.MetricZombies, least: leastTasks, isTask: true},
	},
	{
		Name: threads, Headline: "threads pile up", Noun: "thread", Uses: slices.Concat(aTask, aStack),
		advice: "Have each thread end when its work is done, and join it; or reuse a fixed pool of threads.",
		count:  &counting{metric: trace.MetricThreads, least: leastTasks, madeBy: threadMakers, isTask: true},
	},
	{
		Name: threadStacks, Headline: "threads' stacks pile up", Noun: "stack", Uses: aStack,
		advice: "A thread that has ended keeps its stack until it is joined: call pthread_join or pthread_detach " +
			"for each. Coroutines' stacks, and other buffers with a guard page, look the same.",
		count: &counting{
			metric: trace.MetricStacks, least: leastTasks, coveredBy: []string{threads},
			isExplainedBy: mapsOtherThanStacks, madeBy: threadMakers, isTask: true,
		},
	},
	{
		Name: "sockets", Headline: "sockets pile up", Noun: "socket", Uses: aDescriptor,
		advice: "Close each socket when its connection is done, on error paths too; shutdown does not close it." +
			adviceOnOpenFiles,
		count: &counting{metric: trace.MetricSockets, least: leastDescriptors, perPeer: 2},
	},
	{
		Name: "pipes", Headline: "pipes pile up", Noun: "pipe end", Uses: aDescriptor,
		advice: "Close both ends of each pipe, also the one that only a child uses; call pclose after popen." +
			adviceOnOpenFiles,
		count: &counting{metric: trace.MetricPipes, least: leastDescriptors},
	},
	{
		Name: "io-uring", Headline: "io_uring rings pile up", Noun: "ring", Uses: aDescriptor,
		advice: "Close each ring (io_uring_queue_exit), or set one up once and reuse it." + adviceOnOpenFiles,
		count:  &counting{metric: trace.MetricRings, least: leastDescriptors},
	},
	{
		Name: "event-descriptors", Headline: "event descriptors pile up", Noun: "descriptor", Uses: aDescriptor,
		advice: "Close each eventfd, epoll, timerfd or inotify descriptor, or the event loop that owns it; " +
			"`ls -l /proc/PID/fd` says which they are." + adviceOnOpenFiles,
		count: &counting{
			metric: trace.MetricEventDescriptors, least: leastDescriptors, isExplainedBy: holdsDescriptors,
		},
	},
	{
		Name: files, Headline: "open files pile up", Noun: "open file", Uses: aDescriptor,
		advice: "Close each file, folder or memfd when it is done with, on error paths too; " +
			"`ls -l /proc/PID/fd` says which they are." + adviceOnOpenFiles,
		count: &counting{
			metric: trace.MetricFiles, least: leastDescriptors, perPeer: 1,
			isExplainedBy: holdsDescriptors, madeBy: streamMakers,
		},
	},
	{
		Name: "device-descriptors", Headline: "descriptors of devices pile up", Noun: "descriptor", Uses: aDescriptor,
		advice: "Close each device, completion channel or dma-buf (ibv_close_device, ibv_destroy_comp_channel, " +
			"close); `ls -l /proc/PID/fd` says which they are." + adviceOnOpenFiles,
		count: &counting{metric: trace.MetricDevices, least: leastDescriptors, isExplainedBy: holdsDescriptors},
	},
	{
		Name: "descriptors", Headline: "descriptors pile up", Noun: "descriptor", Uses: aDescriptor,
		advice: "Close each descriptor when it is done with; `ls -l /proc/PID/fd` says which they are." +
			adviceOnOpenFiles,
		count: &counting{
			metric: trace.MetricDescriptors, least: leastDescriptors, perPeer: 2, isExplainedBy: holdsDescriptors,
			coveredBy: []string{"sockets", "pipes", "io-uring", "event-descriptors", files, "device-descriptors"},
		},
	},
	{
		Name: fileMappings, Headline: "mappings of files pile up", Noun: "mapping", Uses: aMapping,
		advice: "Unmap each (munmap, shmdt), as closing its file does not; or map the file once. " +
			"/proc/PID/maps says which file it is." + adviceOnMapCount,
		count: &counting{
			metric: trace.MetricFileMappings, least: 16, perPeer: 2, coveredBy: []string{"io-uring"},
			isExplainedBy: mapsFiles,
		},
	},
	{
		Name: "mappings", Headline: "mappings pile up", Noun: "mapping", Uses: aMapping,
		advice: "Unmap each when it is done with. mprotect, mlock and madvise of a part of a mapping split it, " +
			"as each registration does after ibv_fork_init." + adviceOnMapCount,
		count: &counting{
			metric: trace.MetricAllMappings, least: 32, perPeer: 4, // an allocator's come and go by the dozen
			coveredBy:     []string{threads, threadStacks, "io-uring", fileMappings},
			isExplainedBy: takesMappings,
		},
	},
}

// keepsUpWith reports whether an observation has objects enough for a rise, with a few for each.
func keepsUpWith(o *Observation, rise int64) bool {
	const mostForEach = 8
	return mostForEach*o.Amount().Count >= rise
}

// holdsDescriptors is for the objects of adapters and GPUs, such as dma-bufs and completion queues.
func holdsDescriptors(kind trace.Kind, o *Observation, rise int64) bool {
	const withDescriptors = trace.HeldByDescriptors | trace.MappedSeparately | trace.SharedByHandle
	hasThem := kind.Info().Descriptors > 0 || kind.Has(withDescriptors) || kind == trace.KindMR && o.Unexplained != nil
	return hasThem && keepsUpWith(o, rise)
}

// mapsFiles is for shared memory, and for the objects that a driver maps.
func mapsFiles(kind trace.Kind, o *Observation, rise int64) bool {
	isShared := func(site *sites.Site) bool { return site.Flags&trace.FlagShared != 0 }
	return (!kind.IsHost() || o.hasSite(isShared)) && keepsUpWith(o, rise)
}

// mapsOtherThanStacks is for buffers with guard pages, whose line is known.
func mapsOtherThanStacks(kind trace.Kind, o *Observation, rise int64) bool {
	return kind == trace.KindHost && !o.Sampled && len(o.Sites) > 0 && keepsUpWith(o, rise) && !isUnder(o, threadMakers)
}

// takesMappings is for any memory that grows by calls. How many mappings that takes is up to its allocator.
func takesMappings(kind trace.Kind, o *Observation, _ int64) bool {
	return !kind.IsHost() || o.Unexplained == nil
}

// isUnder reports whether an observation's stack passes through any of some functions.
func isUnder(o *Observation, functions []string) bool {
	return slices.ContainsFunc(o.Stack().Frames, func(f stacks.Frame) bool {
		name, _, _ := strings.Cut(f.Function, "@") // without a symbol's version
		return slices.Contains(functions, name)
	})
}
