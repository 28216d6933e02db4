package merge

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Each type here has a namesake in package analyzer, which documents the fields. These
// are kept for all ranks at once, so they share their stacks, and what is empty can be nil.

// Report is the result of an analysis.
type Report struct {
	Verdict      verdict.Verdict
	LostEvents   int64
	LostSyscalls int64
	LostSamples  int64
	CutStacks    int64
	HeapCalls    int64
	Triage       map[string]rules.Status
	Jobs         []Job
	Processes    []*Process
	Findings     []Finding
	BaseFindings []Finding
	Suppressions []filter.Suppression
	Cgroups      []Cgroup
	GPUs         []GPUTotals
	Warnings     []string

	UnwatchedHardware []Hardware
}

// Hardware is a sort of adapter or GPU.
type Hardware struct {
	Name      string
	Title     string
	IsNetwork bool
}

// Cgroup is the group that limits some of the processes.
type Cgroup struct {
	Host       string
	Path       string
	Version    int
	LimitBytes int64
	Totals     map[string]growth.Total
}

// GPUTotals is what nvidia-smi said of a host's GPUs.
type GPUTotals struct {
	Host               string
	UsedBytes          int64
	TotalBytes         int64
	ExplainedBytes     int64
	BAR1UsedBytes      int64
	BAR1TotalBytes     int64
	BAR1ExplainedBytes int64
}

// Job is what the traces have of one job's ranks.
type Job struct {
	ID       string
	Size     int
	Watched  int
	Missing  []int
	Hosts    []string
	Outliers []Outlier

	LauncherFailed bool
}

// Outlier is a rank that held far more of a kind than the middle one did.
type Outlier struct {
	Rank        int
	Kind        string
	Bytes       int64
	MedianBytes int64
}

// Process is one program that was traced.
type Process struct {
	ID       int
	Host     string
	PID      int
	Job      string
	Rank     *int
	Command  string
	Seconds  float64
	End      string
	ExitCode int
	Signal   int
	Kinds    []Usage // one for each name of a kind
	Totals   map[string]growth.Total
	Sites    []Site
}

// Usage is what a process did with one kind of memory.
type Usage struct {
	Kind       string
	Watched    string
	HeapMethod rules.Method
	Status     rules.Status
	Libraries  []string

	Acquired           int64
	Released           int64
	Failed             int64
	BeforeAttach       int64
	Imported           int64
	ImplicitlyReleased int64
	PossiblyReleased   int64
	UnknownReleases    int64

	Live               trace.Amount
	Peak               trace.Amount
	PeakBytesByLibrary map[string]int64
	ImportedBytes      int64
	OnGPU              Coverage
	OnGPUByDevice      map[string]Coverage
	Unexplained        trace.Amount

	Errors []CallError
	Sizes  []trace.SizeCount
	Curve  *Curve
}

// Coverage is an amount of memory at the end and at its peak.
type Coverage struct {
	LiveBytes int64
	PeakBytes int64
}

// CallError counts the calls of one function that failed in one way.
type CallError struct {
	Function string
	Code     int
	Name     string
	Count    int64
}

// Curve is a size over time, in equal steps.
type Curve struct {
	From, To   time.Duration
	Bytes      []int64
	Limit      string
	LimitBytes int64
}

// Site is what one stack acquired on one device.
type Site struct {
	Stack       *stacks.Info
	Device      string
	Acquired    trace.Amount
	InUse       trace.Amount
	Leaked      trace.Amount
	Kind        trace.Kind
	StackEnd    trace.StackEnd
	Sampled     bool
	Unconfirmed bool
}

// Finding is what one rule has to say about one site, across a job's processes.
type Finding struct {
	Rule           string
	Verdict        verdict.Verdict
	Kind           string
	Amount         trace.Amount
	BytesMargin    int64
	BytesPerSecond int64
	Sampled        bool
	HeapMethod     rules.Method
	Unconfirmed    bool
	ConfirmWith    string
	Unexplained    string
	Cache          string

	Limit          string
	LimitValue     int64
	SecondsToLimit float64

	Devices   []string
	Processes []int
	Ranks     []int
	Spread    Spread
	Outliers  []int
	Curve     *Curve
	Ages      []Age

	Stack          *stacks.Info
	StackEnd       trace.StackEnd
	Callers        []Caller
	OtherStack     *stacks.Info
	OtherParty     string
	Linked         []int
	LibraryVersion string

	Evidence string
	Advice   string
	Settings []rules.Setting

	Objects         string
	ReleaseCall     string
	SuspectsLibrary bool
}

// Age is the objects that were between two ages.
type Age struct {
	From, To       time.Duration
	Held, Released trace.Amount
}

// Spread is a size across ranks, in bytes.
type Spread struct {
	Least  int64
	Median int64
	Most   int64
}

// Caller is one stack's part of a finding.
type Caller struct {
	Share  float64
	Amount trace.Amount
	Stack  *stacks.Info
}
