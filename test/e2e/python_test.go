package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

var framesScript = filepath.Join(testenv.Root(), "fixtures", "workloads", "frames.py")

// notedBlock is a line of frames.py.
type notedBlock struct {
	Name   string
	Size   uint64
	Frames []trace.Line
}

func notedBlocks(job *child) (blocks []notedBlock) {
	job.send("go\n")
	for line := job.line(); line != "done"; line = job.line() {
		var block notedBlock
		if err := json.Unmarshal([]byte(line), &block); err != nil {
			job.t.Fatalf("%q: %v", line, err)
		}
		blocks = append(blocks, block)
	}
	return blocks
}

// wantPythonFrames compares the stack of each block's event with what traceback.extract_stack gave.
func wantPythonFrames(t *testing.T, path string, blocks []notedBlock, kinds ...trace.Kind) {
	t.Helper()
	events, stacks, locations := records[trace.Event](path), records[trace.Stack](path), records[trace.Location](path)
	names := map[trace.ID]trace.Line{}
	for _, symbol := range records[trace.Symbol](path) {
		names[symbol.Location] = symbol.Lines[len(symbol.Lines)-1]
	}
	for _, kind := range kinds {
		for _, block := range blocks {
			if (kind == trace.KindMR) != (block.Name == "registration") {
				continue
			}
			i := slices.IndexFunc(events, func(e trace.Event) bool {
				return e.Kind == kind && e.Op == trace.OpAcquire && e.Length-block.Size <= 8192
			})
			if i < 0 || events[i].Stack == 0 {
				t.Errorf("%s has no stack of kind %d", block.Name, kind)
				continue
			}
			stack := stacks[events[i].Stack-1]
			var got []trace.Line
			var woven []string
			for _, id := range stack.Locations {
				if locations[id-1].IsPython {
					got = append(got, names[id])
				}
				if name := names[id].Function; locations[id-1].IsPython || strings.Contains(name, "qsort") {
					woven = append(woven, name)
				}
			}
			if !slices.Equal(got, block.Frames) || stack.End != trace.StackWhole {
				t.Errorf("%s, of kind %d, ends with %d and has\n%v, want\n%v", block.Name, kind, stack.End, got, block.Frames)
			}
			if block.Name == "callback" {
				before, after := slices.Index(woven, "<lambda>"), slices.Index(woven, "called_back")
				if before != 1 || after < before+2 {
					t.Errorf("qsort is not between its caller and its callback: %q", woven)
				}
			}
		}
	}
}

// nobodyWithConda is asNobody for a program in the lab's cache, which may be in root's home.
func nobodyWithConda(t *testing.T, args ...string) *child {
	path := filepath.Join(folderForAll(t), "job.mrt")
	c := command(t, append([]string{filepath.Join(testenv.Root(), "lab", "as-nobody"), fixture("mrtrace"), "run", "-o", path}, args...)...)
	c.trace = path
	return c
}

// copyForAll returns a copy of a script that every user can read.
func copyForAll(t *testing.T, path string) string {
	copied := filepath.Join(folderForAll(t), filepath.Base(path))
	testenv.Output(t, "install", "-m", "644", path, copied)
	return copied
}

func wantFramesUnderRun(job *child, kinds ...trace.Kind) {
	job.t.Helper()
	job.start().line()
	blocks := notedBlocks(job)
	// A block that is freed before the trace's next flush may be left out.
	eventually(job.t, "the blocks in the trace", func() bool {
		isSmall := func(e trace.Event) bool {
			return e.Kind != trace.KindHeap || e.Op != trace.OpAcquire || e.Length < blocks[0].Size
		}
		return exists(job.trace) && len(slices.DeleteFunc(records[trace.Event](job.trace), isSmall)) >= len(blocks)-1
	})
	job.finish(0)
	wantPythonFrames(job.t, job.trace, blocks, kinds...)
}

func TestPythonFramesAreThoseOfATraceback(t *testing.T) {
	for _, version := range []string{"3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "Debian"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			python := "/usr/bin/python3"
			if version != "Debian" {
				python = filepath.Join(testenv.Conda(t, "python-"+version), "bin", "python")
			}
			wantFramesUnderRun(traced(t, python, framesScript), trace.KindHeap, trace.KindHost, trace.KindMR)
			wantFramesUnderRun(nobodyWithConda(t, python, copyForAll(t, framesScript)), trace.KindHeap)

			job := command(t, python, framesScript).start()
			job.line()
			tracer := attach(job)
			blocks := notedBlocks(job)
			tracer.detach()
			job.finish(0)
			wantPythonFrames(t, tracer.trace, blocks, trace.KindHost, trace.KindMR)
		})
	}
}

// The programs are what depends on the kernel, and the guests run this.
func testPythonFramesFromTheProbes(t *testing.T) {
	job := traced(t, "--no-preload", "--", "/usr/bin/python3", framesScript).start()
	job.line()
	blocks := notedBlocks(job)
	job.finish(0)
	wantPythonFrames(t, job.trace, blocks, trace.KindHost, trace.KindMR)
}

func TestAnUnknownPythonGivesNativeFramesAndSaysSo(t *testing.T) {
	t.Parallel()
	job := traced(t, filepath.Join(testenv.Conda(t, "python-3.8"), "bin", "python"), "-c", "kept = bytes(64 << 20)")
	job.run(0)
	wantText(t, job.errors(), "the frames of Python 3.8 or older can't be read")
	isEvaluator := func(s trace.Symbol) bool { return s.Lines[0].Function == "_PyEval_EvalFrameDefault" }
	isScript := func(l trace.Location) bool { return l.IsPython }
	if !slices.ContainsFunc(records[trace.Symbol](job.trace), isEvaluator) || slices.ContainsFunc(records[trace.Location](job.trace), isScript) {
		t.Error("the stacks are not the native ones")
	}
}

func TestAScriptsLineIsInEveryView(t *testing.T) {
	t.Parallel()
	job := pythonSolver(t, "faulty", "9")
	job.run(0)
	const line = "solver.py:12"
	r := job.report()
	found := findings(r, analyzer.Undecided)
	if len(found) != 1 || place(found[0]) != "exchange "+line || len(found[0].Ranks) != 2 || found[0].Stack[found[0].OwnFrame].Language != analyzer.LanguagePython {
		t.Errorf("got %+v", found)
	}
	first, _, _ := strings.Cut(testenv.Output(t, fixture("mrtrace"), "report", job.trace), "\n")
	wantText(t, first, "LEAK "+line+" in exchange", "ranks 0-1 of 2")
	wantText(t, testenv.Output(t, fixture("mrtrace"), "report", "--format", "html", job.trace), "exchange "+line+"</button>")

	p := must(profile.ParseData([]byte(testenv.Output(t, fixture("mrtrace"), "pprof", "-o", "-", job.trace))))
	hasLine := func(l *profile.Location) bool {
		return l.Line[0].Function.Name == "exchange" && l.Line[0].Line == 12 && strings.HasSuffix(l.Line[0].Function.Filename, "solver.py")
	}
	if !slices.ContainsFunc(p.Location, hasLine) || p.DefaultSampleType != "leaked_space" {
		t.Errorf("the profile lacks the line, or opens at %s", p.DefaultSampleType)
	}

	suppressions := filepath.Join(t.TempDir(), "known")
	must(0, os.WriteFile(suppressions, []byte("leak:"+line), 0o600))
	wantQuiet(t, job.report("--suppressions", suppressions), analyzer.Undecided)
}

func TestALauncherThatFailsIsReportedAsThat(t *testing.T) {
	t.Parallel()
	job := twoRanks(t, throughOB1, "/no/such/program")
	job.start()
	_ = job.Wait()
	wantText(t, job.errors(), "the launcher failed")
	if strings.Contains(job.errors(), "other ranks") || job.ProcessState.Success() || !job.report().Jobs[0].LauncherFailed {
		t.Errorf("got:\n%s", job.errors())
	}
}

// The two snippets' objects take turns at the same addresses.
func TestCodeThatIsCompiledAgainHasItsOwnLines(t *testing.T) {
	const script = `
import time
keep = []
def run(name, source): exec(compile(source, name, "exec"), {"keep": keep})
for i in range(300):
    run("innocent_%d.py" % 1, "x = 1\nkeep.count(bytearray(200000))\n\n")
    run("guiltyyy_%d.py" % 2, "x = 1\n\nkeep.append(bytearray(200000))\n")
    time.sleep(.02)
`
	t.Parallel()
	var jobs []*child
	for _, version := range []string{"3.10", "3.12"} {
		jobs = append(jobs, traced(t, filepath.Join(testenv.Conda(t, "python-"+version), "bin", "python"), "-c", script).start())
	}
	for _, job := range jobs {
		job.finish(0)
		if got := place(only(t, job.report())); got != "<module> guiltyyy_2.py:3" {
			t.Errorf("got %s", got)
		}
	}
}
