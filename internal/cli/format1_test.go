package cli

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

	"github.com/google/pprof/profile"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// EVERY LATER RELEASE MUST PASS THESE TESTS. format1.mrt stands for the traces that users have kept.
// It is never recorded again, and its totals are never changed: if a test fails, mend the code.

var format1 = filepath.Join(testenv.Root(), "fixtures", "traces", "format1")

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

func format1Totals(t *testing.T) (lines []string) {
	text, err := os.ReadFile(format1 + ".totals")
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return line == "" || line[0] == '#' })
}

func TestFormat1KeepsItsTotals(t *testing.T) {
	var r format1Report
	if err := json.Unmarshal([]byte(testenv.Output(t, "mrtrace", "report", "--format", "json", format1+".mrt")), &r); err != nil {
		t.Fatal(err)
	}
	if slices.ContainsFunc(r.Warnings, func(warning string) bool { return strings.Contains(warning, "format1.mrt") }) {
		t.Errorf("the trace is whole, but the warnings are %q", r.Warnings)
	}
	var leaks []string
	for _, f := range r.Findings {
		for _, frame := range f.Stack {
			if f.Verdict == "leak" {
				leaks = append(leaks, fmt.Sprintf("leak %s %d %d %v %s %s:%d", f.Kind, f.Count, f.Bytes, f.Ranks, frame.Function, frame.File, frame.Line))
			}
		}
	}
	var lostCalls int64
	for _, record := range format1Records(t) {
		if loss, isLoss := record.(*trace.Loss); isLoss {
			lostCalls += loss.Calls
		}
	}
	for _, want := range format1Totals(t) {
		var sort, kind, got string
		var pid int
		_, _ = fmt.Sscan(want, &sort, &pid, &kind)
		switch mr, u := r.usage(pid, "mr"), r.usage(pid, kind); sort {
		case "tally":
			got = fmt.Sprintln(sort, pid, mr.Acquired, mr.Released, mr.LiveBytes)
		case "ledger":
			got = fmt.Sprintln(sort, pid, kind, u.Acquired, u.Released, u.Live, u.LiveBytes, u.PeakBytes)
		case "lossy":
			got = fmt.Sprintln(sort, pid, mr.Acquired+mr.Released+lostCalls)
		case "host":
			got = fmt.Sprintln(sort, pid, kind, hostBytesUnder(t, kind))
		case "leak":
			if got = fmt.Sprint(leaks); slices.Contains(leaks, want) {
				got = want
			}
		}
		if got = strings.TrimSpace(got); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	if lostCalls == 0 || r.LostEvents < lostCalls {
		t.Errorf("%d calls were lost, and the report has %d events", lostCalls, r.LostEvents)
	}
}

func hostBytesUnder(t *testing.T, function string) (sum int64) {
	p, err := profile.ParseData([]byte(testenv.Output(t, "mrtrace", "pprof", "-o", "-", "--kind", "host", "--at", "end", format1+".mrt")))
	if err != nil {
		t.Fatal(err)
	}
	for _, sample := range p.Sample {
		if slices.ContainsFunc(sample.Location, func(l *profile.Location) bool { return l.Line[len(l.Line)-1].Function.Name == function }) {
			sum += sample.Value[0]
		}
	}
	return sum
}

func format1Records(t *testing.T) []trace.Record {
	file, err := os.ReadFile(format1 + ".mrt")
	if err != nil {
		t.Fatal(err)
	}
	return testenv.Records(t, file)
}

// This says what the totals vouch for.
func TestFormat1HoldsMostOfTheFormat(t *testing.T) {
	types, columns, kinds := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, record := range format1Records(t) {
		name := reflect.TypeOf(record).Elem().Name()
		if event, isEvent := record.(*trace.Event); isEvent {
			for field, value := range reflect.ValueOf(*event).Fields() {
				if !value.IsZero() {
					columns[field.Name] = true
				}
			}
			if kinds[event.Kind.String()] = true; types["Checkpoint"] {
				name = "EventAfterCheckpoint"
			}
		}
		types[name] = true
	}
	for want, got := range map[string]map[string]bool{
		"Cgroup Checkpoint Clock Device Event EventAfterCheckpoint Exit GPU Gap Header HeapWindow Library Location Loss MallocSample " +
			"Module Process Residency Sample SampleHistory SiteTotals Stack Symbol Totals": types,
		"Access Address Condition Context Descriptor Device Domain Duration Error Flags Handle Kind LKey Length Offset Op Other " +
			"Process RKey References Since Stack Thread Time Token": columns,
		"cuda_device cuda_ipc cuda_managed cuda_pinned cuda_vmm dmabuf gdr host mr": kinds,
	} {
		if got := strings.Join(slices.Sorted(maps.Keys(got)), " "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
