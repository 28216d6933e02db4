package analyzer

import "time"

// Finding is what one rule has to say about one site, across a job's processes.
// Its sentences, stacks and curve are from the process that has the most, of those whose heaps were seen best.
type Finding struct {
	// Rule is [RuleGrowth] or one of its like.
	Rule string `json:"rule"`
	// Verdict is how grave it is.
	Verdict Verdict `json:"verdict"`
	// Kind is the kind of memory, such as [KindMR].
	Kind string `json:"kind"`
	// Count is the number of objects that it is about, or of calls that failed, in all its processes.
	Count int64 `json:"count"`
	// Bytes is their size.
	Bytes int64 `json:"bytes"`
	// BytesMargin is the margin of error of Bytes, at 95%, where that is an estimate from sampled
	// blocks. It is 0 if Bytes is exact, or its error is not known.
	BytesMargin int64 `json:"bytes_margin"`
	// BytesPerSecond is the rate of growth, in all its processes together.
	BytesPerSecond int64 `json:"bytes_per_second"`
	// Sampled figures are of a heap, and are estimates. With [HeapMethodPreload], Count is of blocks. Otherwise
	// it is the steps by which the heap grew, and Callers have their shares in a sample.
	Sampled bool `json:"sampled"`
	// HeapMethod says how the heap was seen: [HeapMethodPreload] or one of its like. If its processes
	// differ, it is that of the one whose sentences it has. It is empty if the finding is not about a heap.
	HeapMethod string `json:"heap_method"`
	// Unconfirmed marks a suspect. The memory grows, but Stack only found a heap or an
	// arena full, and may not be to blame.
	Unconfirmed bool `json:"unconfirmed"`
	// ConfirmWith is the one command that would settle a suspect, and is otherwise empty.
	// Where it ends in "...", that stands for the job's own command.
	ConfirmWith string `json:"confirm_with"`
	// Unexplained says what grows, if no call does it: [UnexplainedFirstTouch]
	// or one of its like. There is no Stack then. Otherwise it is empty.
	Unexplained string `json:"unexplained"`
	// Cache names the library's bounded cache that the objects are in, such as "HDF5's metadata cache".
	// Evidence then gives the bound. Otherwise it is empty.
	Cache string `json:"cache"`

	// Limit is the one that the growth reaches first, such as [LimitMemlock]. It is empty if none is known.
	Limit string `json:"limit"`
	// LimitValue is that limit in bytes, or as a number for
	// [LimitRegions], [LimitAdapter], [LimitOpenFiles], [LimitMapCount] and [LimitPIDs].
	LimitValue int64 `json:"limit_value"`
	// SecondsToLimit is how long that takes, from the end of the growth.
	SecondsToLimit float64 `json:"seconds_to_limit"`

	// Devices names the adapters or GPUs that the objects are on, sorted.
	Devices []string `json:"devices"`
	// Processes are indexes into [Report.Processes], sorted.
	Processes []int `json:"processes"`
	// Ranks are those of the processes that have one, sorted.
	Ranks []int `json:"ranks"`
	// Spread is that of Bytes over the ranks.
	Spread Spread `json:"spread"`
	// Outliers are the ranks that have over three times the median.
	Outliers []int `json:"outliers"`
	// Curve is its size over time. A benign finding has none, and JSON leaves it out.
	Curve Curve `json:"-"`
	// Ages divide its objects by how old they became, youngest first. They are filled in when Curve is.
	Ages []Age `json:"-"`

	// Stack is the heaviest one, innermost first. It is empty if none is known.
	Stack []Frame `json:"stack"`
	// OwnFrame is the index in Stack of the user's line, or -1. That is the innermost frame of their own code,
	// or its caller if it is in a helper that only allocates for others.
	OwnFrame int `json:"own_frame"`
	// SiteFrame is that of the line to blame, or -1. It is OwnFrame, if there is one. Otherwise it is a line of an
	// installed script, or else AllocationFrame.
	SiteFrame int `json:"site_frame"`
	// CallFrame is that of the library's function that the user's code calls, or -1.
	CallFrame int `json:"call_frame"`
	// AllocationFrame is that of the function whose memory it is, which can be deep in a library, or -1.
	AllocationFrame int `json:"allocation_frame"`
	// StackCut says why Stack does not reach the thread's start. It is empty if it does.
	StackCut string `json:"stack_cut"`
	// Callers are the stacks that the finding joins, heaviest first.
	Callers []Caller `json:"callers"`
	// OtherStack is the second party, such as the call that freed the memory. It is empty if there is none.
	OtherStack []Frame `json:"other_stack"`
	// OtherOwnFrame is as OwnFrame, for OtherStack.
	OtherOwnFrame int `json:"other_own_frame"`
	// OtherParty is a sentence that says what OtherStack is.
	OtherParty string `json:"other_party"`
	// Linked has the indexes in [Report.Findings] of those that have the same cause.
	Linked []int `json:"linked"`

	// Library is the one that acquired the memory, or else the user's module.
	Library string `json:"library"`
	// LibraryVersion is empty if it is not known.
	LibraryVersion string `json:"library_version"`
	// Call names the function at CallFrame, as a program would call it. It is empty if that is not known.
	Call string `json:"call"`
	// Objects says what Call makes and the program does not release, such as "MPI datatypes". It can be empty.
	Objects string `json:"objects"`
	// ReleaseCall is the function that releases those, by its name in C.
	ReleaseCall string `json:"release_call"`
	// SuspectsLibrary says that the program may be right, and the library at fault.
	SuspectsLibrary bool `json:"suspects_library"`
	// Evidence says what was seen, in a few sentences.
	Evidence string `json:"evidence"`
	// Advice says what to change, or how to settle a doubt. It can be empty.
	Advice string `json:"advice"`
	// Settings are the library's, which bound the growth. Any one is enough, unless Advice joins them with "and".
	Settings []Setting `json:"settings"`
}

// Age is the objects that were between two ages.
type Age struct {
	From, To time.Duration
	Held     Amount // at that age when the process or the trace ended
	Released Amount // at that age
}

// Spread is a size across ranks, in bytes.
type Spread struct {
	Least  int64 `json:"least"`  // in any rank
	Median int64 `json:"median"` // the lower one, if there are two
	Most   int64 `json:"most"`   // in any rank
}

// Caller is one stack's part of a finding.
type Caller struct {
	Share     float64 `json:"share"`      // of all callers' bytes, or else of their count, from 0 to 1
	Count     int64   `json:"count"`      // its part of [Finding.Count]
	Bytes     int64   `json:"bytes"`      // its part of [Finding.Bytes]
	Stack     []Frame `json:"stack"`      // innermost first
	OwnFrame  int     `json:"own_frame"`  // as in [Finding.OwnFrame]
	SiteFrame int     `json:"site_frame"` // as in [Finding.SiteFrame]

	CallFrame       int `json:"call_frame"`       // as in [Finding.CallFrame]
	AllocationFrame int `json:"allocation_frame"` // as in [Finding.AllocationFrame]
}

// Setting is an environment variable of a library.
type Setting struct {
	Name         string `json:"name"`          // of the variable
	Suggested    string `json:"suggested"`     // a value that would bound the growth
	Current      string `json:"current"`       // empty if the job's environment does not have it
	Default      string `json:"default"`       // in words, such as "no limit"
	NeedsRestart bool   `json:"needs_restart"` // of the job, for it to take effect
}

// Frame is one function call in a stack. What is not known is empty or 0.
type Frame struct {
	// Function is its name, demangled.
	Function string `json:"function"`
	// File is the source file, without its folder.
	File string `json:"file"`
	// Line is the line of the call in that file.
	Line int `json:"line"`
	// Module is the name of the executable or library.
	Module string `json:"module"`
	// Library is the library that the frame is in. It is empty for the user's code.
	Library string `json:"library"`
	// Inlined frames share their address with the frame after them.
	Inlined bool `json:"inlined"`
	// FilePath is File with its folder, as the compiler knew it.
	FilePath string `json:"file_path"`
	// ModulePath is where the module was, on the machine that was traced.
	ModulePath string `json:"module_path"`
	// BuildID is the module's, in hexadecimal.
	BuildID string `json:"build_id"`
	// Address is as the module's file has it, so addr2line takes it.
	Address uint64 `json:"address"`
	// Language is [LanguagePython] for a frame of a script, whose Module is the interpreter and whose Address is 0.
	// It is empty for compiled code.
	Language string `json:"language"`
	// ModuleVersion is that of the library or interpreter, for those whose version can be read.
	ModuleVersion string `json:"module_version"`
}

// LanguagePython is a value of [Frame.Language].
const LanguagePython = "python"
