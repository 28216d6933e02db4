package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// EVERY LATER RELEASE MUST PASS THESE TESTS. These two stand for the traces that users have kept.
// They are never recorded again, and their totals are never changed: if a test fails, mend the code.

var (
	format1      = filepath.Join(traceFolder, "format1")
	arm64Library = filepath.Join(traceFolder, "arm64-library") // has the records that came later
)

// format1Report spells out the JSON names, so that renaming one fails too.
type format1Report struct {
	LostEvents int64 `json:"lost_events"`
	Warnings   []string
	Processes  []struct {
		PID   int
		Kinds map[string]format1Usage
	}
	Findings []struct {
		Rule, Verdict, Kind string
		Count, Bytes        int64
		Ranks               []int
		Stack               []struct {
			Function, File string
			Line           int
		}
	}
}

type format1Usage struct {
	Acquired, Released, Live int64
	LiveBytes                int64 `json:"live_bytes"`
	PeakBytes                int64 `json:"peak_bytes"`
}

// usage is that of a pid's last program.
func (r *format1Report) usage(pid int, kind string) format1Usage {
	for _, p := range slices.Backward(r.Processes) {
		if p.PID == pid {
			return p.Kinds[kind]
		}
	}
	return format1Usage{Acquired: -1}
}

// findings has a line for each frame of each finding, in the form of the totals.
func (r *format1Report) findings() []string {
	var lines []string
	for _, f := range r.Findings {
		what := fmt.Sprint(f.Verdict, " ", f.Kind)
		if f.Verdict == "leak" {
			what += fmt.Sprintf(" %d %d", f.Count, f.Bytes)
		}
		for _, frame := range f.Stack {
			lines = append(lines, fmt.Sprintf("%s %v %s %s:%d", what, f.Ranks, frame.Function, frame.File, frame.Line))
		}
	}
	return lines
}

// totalsOf returns the lines of a trace's totals, whose comments say what each means.
func totalsOf(t *testing.T, stem string) []string {
	text, err := os.ReadFile(stem + ".totals")
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(string(text), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" || line[0] == '#' })
}

func reportOf(t *testing.T, stems ...string) *format1Report {
	args := []string{"report", "--format", "json"}
	for _, stem := range stems {
		args = append(args, stem+".mrt")
	}
	var r format1Report
	if err := json.Unmarshal(mrtrace(t, args...), &r); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(strings.Join(r.Warnings, "\n"), ".mrt") {
		t.Errorf("the traces are whole, but the warnings are %q", r.Warnings)
	}
	return &r
}

func TestFormat1KeepsItsTotals(t *testing.T) {
	r := reportOf(t, format1)
	if lostCalls := format1LostCalls(t); lostCalls == 0 || r.LostEvents < lostCalls {
		t.Errorf("%d calls were lost, and the report has %d events", lostCalls, r.LostEvents)
	}
	wantTotals(t, r, totalsOf(t, format1))
}

func TestTheArm64TraceKeepsItsTotals(t *testing.T) {
	wantTotals(t, reportOf(t, arm64Library), totalsOf(t, arm64Library))
	types := map[string]bool{}
	for _, record := range recordsOf(t, arm64Library) {
		types[reflect.TypeOf(record).Elem().Name()] = true
	}
	wantNames(t, types, `Checkpoint Clock Device Event Exit Header Library Location Loss Module PageFaults Preloaded
		Process Residency Sample SampleHistory SiteTotals Stack Symbol Totals Unwatched Wrapped`)
}

// Their ranks have the same numbers, so only each process's own totals are compared.
func TestTracesOfBothArchitecturesMerge(t *testing.T) {
	totals := slices.Concat(totalsOf(t, format1), totalsOf(t, arm64Library))
	isOfRanks := func(line string) bool { return strings.Contains(line, "[") }
	wantTotals(t, reportOf(t, format1, arm64Library), slices.DeleteFunc(totals, isOfRanks))
}

func wantTotals(t *testing.T, r *format1Report, totals []string) {
	findings := r.findings()
	for _, want := range totals {
		var (
			keyword string
			pid     int
			name    string // of a kind or a function
		)
		_, _ = fmt.Sscan(want, &keyword, &pid, &name) // not every line has all three
		mr := r.usage(pid, "mr")
		var got string
		switch keyword {
		case "tally":
			got = fmt.Sprintln(keyword, pid, mr.Acquired, mr.Released, mr.LiveBytes)
		case "ledger":
			u := r.usage(pid, name)
			got = fmt.Sprintln(keyword, pid, name, u.Acquired, u.Released, u.Live, u.LiveBytes, u.PeakBytes)
		case "lossy":
			got = fmt.Sprintln(keyword, pid, mr.Acquired+mr.Released+format1LostCalls(t))
		case "host":
			got = fmt.Sprintln(keyword, pid, name, hostBytesUnder(t, name))
		case "listed":
			got = fmt.Sprintln(keyword, pid, name, r.usage(pid, name).Live)
		case "leak", "undecided":
			if slices.Contains(findings, want) {
				continue
			}
			got = fmt.Sprint(findings)
		}
		if strings.TrimSpace(got) != want {
			t.Errorf("got  %s\nwant %s", strings.TrimSpace(got), want)
		}
	}
}

func format1LostCalls(t *testing.T) int64 {
	var calls int64
	for _, record := range recordsOf(t, format1) {
		if loss, isLoss := record.(*trace.Loss); isLoss {
			calls += loss.Calls
		}
	}
	return calls
}

// hostBytesUnder sums the host memory, at the end, of the stacks that pass through a function.
func hostBytesUnder(t *testing.T, function string) int64 {
	p := parseProfile(t, mrtrace(t, "pprof", "-o", "-", "--kind", "host", "--at", "end", format1+".mrt"))
	var sum int64
	for _, sample := range p.Sample {
		for _, location := range sample.Location {
			if location.Line[len(location.Line)-1].Function.Name == function {
				sum += sample.Value[0]
				break
			}
		}
	}
	return sum
}

func recordsOf(t *testing.T, stem string) []trace.Record {
	file, err := os.ReadFile(stem + ".mrt")
	if err != nil {
		t.Fatal(err)
	}
	return testenv.Records(t, file)
}

// This says what the totals vouch for.
func TestFormat1HoldsMostOfTheFormat(t *testing.T) {
	types := map[string]bool{}
	columns := map[string]bool{}
	kinds := map[string]bool{}
	for _, record := range recordsOf(t, format1) {
		name := reflect.TypeOf(record).Elem().Name()
		if event, isEvent := record.(*trace.Event); isEvent {
			for field, value := range reflect.ValueOf(*event).Fields() {
				if !value.IsZero() {
					columns[field.Name] = true
				}
			}
			kinds[event.Kind.String()] = true
			if types["Checkpoint"] {
				name = "EventAfterCheckpoint"
			}
		}
		types[name] = true
	}
	wantNames(t, types, `Cgroup Checkpoint Clock Device Event EventAfterCheckpoint Exit GPU Gap Header HeapWindow
		Library Location Loss MallocSample Module Process Residency Sample SampleHistory SiteTotals Stack Symbol
		Totals`)
	wantNames(t, columns, `Access Address Condition Context Descriptor Device Domain Duration Error Flags Handle Kind
		LKey Length Offset Op Other Process RKey References Since Stack Thread Time Token`)
	wantNames(t, kinds, "cuda_device cuda_ipc cuda_managed cuda_pinned cuda_vmm dmabuf gdr host mr")
}

func wantNames(t *testing.T, set map[string]bool, sortedNames string) {
	t.Helper()
	want := strings.Fields(sortedNames)
	if got := slices.Sorted(maps.Keys(set)); !slices.Equal(got, want) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
