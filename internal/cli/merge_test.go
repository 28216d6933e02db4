package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/pprof/profile"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func mergedText(t *testing.T, paths ...string) string {
	t.Helper()
	text, _ := invoke(t, 0, append([]string{"report"}, paths...)...)
	return text
}

// merged returns the JSON report without its benign findings.
func merged(t *testing.T, paths ...string) (r analyzer.Report) {
	t.Helper()
	text, _ := invoke(t, 0, append([]string{"report", "--format", "json"}, paths...)...)
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatal(err)
	}
	r.Findings = slices.DeleteFunc(r.Findings, func(f analyzer.Finding) bool { return f.Verdict == analyzer.Benign })
	return r
}

func onlyFinding(t *testing.T, r analyzer.Report) analyzer.Finding {
	t.Helper()
	if len(r.Findings) != 1 {
		t.Fatalf("want one finding, got %+v", r.Findings)
	}
	return r.Findings[0]
}

// unevenJob leaks in ranks 1 to 6 of 8, and most in rank 5.
func unevenJob() []fakeRank {
	ranks := fakeJob("88", 8)
	for rank, leak := range []uint64{0, 1, 2, 2, 2, 10, 2} {
		ranks[rank].leak = leak * mib
	}
	return ranks
}

func TestOneFindingSpansRanks(t *testing.T) {
	folder := folderOf(t, unevenJob()...)
	r := merged(t, folder)
	f := onlyFinding(t, r)
	wantSame(t, "ranks", f.Ranks, []int{1, 2, 3, 4, 5, 6})
	wantSame(t, "bytes", f.Bytes, 19*rankSteps*mib)
	wantSame(t, "spread", f.Spread, analyzer.Spread{Least: 40 * mib, Median: 80 * mib, Most: 400 * mib})
	wantSame(t, "outliers", f.Outliers, []int{5})
	wantSame(t, "jobs", r.Jobs, []analyzer.Job{{
		ID: "88", Size: 8, Watched: 8, Missing: []int{}, Hosts: []string{"n0", "n1"},
		Outliers: []analyzer.Outlier{{Rank: 5, Kind: "mr", Bytes: 404 * mib, MedianBytes: 84 * mib}},
	}})
	wantWords(t, mergedText(t, folder),
		"Job 88: 8 of 8 ranks watched on n0, n1.", "ranks 1-6 of 8", "+38 MiB/s in all",
		"from 40 MiB to 400 MiB, with a median of 80 MiB. Outliers: rank 5.", "Rank 5: Of")

	data, _ := invoke(t, 0, "pprof", "-o", "-", folder)
	p, err := profile.ParseData([]byte(data))
	if err != nil {
		t.Fatal(err)
	}
	column := slices.IndexFunc(p.SampleType, func(v *profile.ValueType) bool { return v.Type == "leaked_space" })
	leaked := map[string]int64{}
	for _, s := range p.Sample {
		if s.Value[column] > 0 {
			leaked[fmt.Sprint(s.Label["host"], s.Label["rank"])] += s.Value[column] / mib
		}
	}
	wantSame(t, "the profile", leaked, map[string]int64{
		"[n0] [1]": 40, "[n0] [2]": 80, "[n0] [3]": 80,
		"[n1] [4]": 80, "[n1] [5]": 400, "[n1] [6]": 80,
	})
}

func TestMissingRanksAreNamed(t *testing.T) {
	ranks := fakeJob("88", 16)
	invoke(t, 0, "report", "--fail-on", "undecided", folderOf(t, ranks...))
	text, _ := invoke(t, exitVerdict, "report", "--fail-on", "undecided", folderOf(t, ranks[4:8]...))
	wantWords(t, text, "UNDECIDED 4 of 16 ranks watched;", "on n1. Missing: ranks 0-3,8-15.")
	if strings.Contains(text, "notes)") {
		t.Errorf("there are no notes to see:\n%s", text)
	}
	wantWords(t, mergedText(t, folderOf(t, ranks[3])), "1 of 16 ranks watched", "Missing: ranks 0-2,4-15.")
}

func TestClocksChangeNothing(t *testing.T) {
	skewed := unevenJob()
	for i := 4; i < len(skewed); i++ {
		skewed[i].clock = -26 * time.Hour
		skewed[i].uptime = 900 * time.Hour
	}
	for _, flags := range [][]string{nil, {"--from", "5s", "--to", "15s"}} {
		want := merged(t, append(flags, folderOf(t, unevenJob()...))...)
		onlyFinding(t, want)
		wantSame(t, fmt.Sprint("the report with ", flags), merged(t, append(flags, folderOf(t, skewed...))...), want)
	}
}

func TestImportsFindTheirOwnersOnOneNode(t *testing.T) {
	for _, owner := range []int{0, 1} { // the trace that is read first, or last
		ranks := fakeJob("88", 2)
		shareBuffers(&ranks[owner], &ranks[1-owner], false)
		r := merged(t, folderOf(t, ranks...))
		f := onlyFinding(t, r)
		isTheLeak := f.Rule == "ipc-outlives-owner" && f.Verdict == analyzer.Leak && f.Bytes == 16*8*mib
		if !isTheLeak || len(r.Warnings) > 0 || f.OtherOwnFrame < 0 {
			t.Fatalf("got %+v and %q", f, r.Warnings)
		}
		wantSame(t, "the ranks", f.Ranks, []int{1 - owner})
		wantSame(t, "the importer", f.Stack[f.OwnFrame].Function, "open_grid")
		wantSame(t, "the owner", f.OtherStack[f.OtherOwnFrame].Function, "share_grid")
		invoke(t, 0, "report", "--format", "html", "--from", "4s", folderOf(t, ranks...))

		ranks[owner].host = "elsewhere"
		r = merged(t, folderOf(t, ranks...))
		wantWords(t, strings.Join(r.Warnings, "\n"), "the export of 16 imports was not seen")
		if slices.ContainsFunc(r.Findings, func(f analyzer.Finding) bool { return f.Rule == "ipc-outlives-owner" }) {
			t.Errorf("an equal handle on another node was taken for the owner: %+v", r.Findings)
		}
	}

	ranks := fakeJob("88", 2)
	shareBuffers(&ranks[0], &ranks[1], true)
	if r := merged(t, folderOf(t, ranks...)); r.Verdict != analyzer.Benign || len(r.Warnings) > 0 {
		t.Errorf("imports that are closed in time give %s: %+v %q", r.Verdict, r.Findings, r.Warnings)
	}
}

func TestDamagedTracesAreNamed(t *testing.T) {
	ranks := unevenJob()
	folder := folderOf(t, ranks[:6]...)
	cut := ranks[6].trace()
	putFile(t, folder, "cut.mrt", cut[:len(cut)-20])
	putFile(t, folder, "empty.mrt", nil)
	putFile(t, folder, "noise.mrt", []byte(strings.Repeat("noise", 100)))
	putFile(t, folder, "slurm-88.out", []byte("not a trace"))
	r := merged(t, folder)
	wantSame(t, "ranks", onlyFinding(t, r).Ranks, []int{1, 2, 3, 4, 5, 6})
	wantSame(t, "warnings", len(r.Warnings), 3)
	wantWords(t, mergedText(t, folder), "7 of 8 ranks watched", "Missing: rank 7.")
	for _, command := range [][]string{{"report"}, {"report", "--format=json"}, {"pprof", "-o", "-"}} {
		_, stderr := invoke(t, 0, append(command, folder)...)
		wantWords(t, stderr, "cut.mrt is", "empty.mrt:", "noise.mrt:")
	}

	healthy := folderOf(t, fakeJob("88", 2)...)
	putFile(t, healthy, "empty.mrt", nil)
	wantSame(t, "the verdict on what is left", merged(t, healthy).Verdict, analyzer.Undecided)

	ruined := t.TempDir()
	putFile(t, ruined, "a.mrt", nil)
	putFile(t, ruined, "b.mrt", nil)
	_, stderr := invoke(t, exitError, "report", ruined)
	wantWords(t, stderr, "a.mrt", "b.mrt")
}

func TestATraceCountsOnce(t *testing.T) {
	ranks := unevenJob()
	folder := folderOf(t, ranks...)
	want := merged(t, folder)
	wantSame(t, "given twice", merged(t, folder, filepath.Join(folder, ranks[5].fileName()), folder), want)

	whole := ranks[5].trace()
	putFile(t, folder, "copy.mrt", whole)
	putFile(t, folder, strings.Replace(ranks[5].fileName(), ".mrt", ".early.mrt", 1), whole[:len(whole)-20])
	got := merged(t, folder)
	wantWords(t, strings.Join(got.Warnings, "\n"), "copy.mrt is the same trace as", "early.mrt is the same trace as")
	got.Warnings = want.Warnings
	wantSame(t, "copied", got, want)
}

func TestJobsAreKeptApart(t *testing.T) {
	first := fakeJob("88", 2)
	first[0].leak = 2 * mib
	first[1].leak = 2 * mib
	second := fakeJob("89", 4)
	second[1].leak = mib
	folder := folderOf(t, slices.Concat(first, second[:3])...)
	var got []string
	r := merged(t, folder)
	for _, f := range r.Findings {
		got = append(got, fmt.Sprint(r.Processes[f.Processes[0]].Job, f.Ranks, f.Bytes/mib))
	}
	wantSame(t, "findings", got, []string{"88[0 1] 160", "89[1] 40"})
	wantWords(t, mergedText(t, folder), "But: 3 of 4 ranks watched in job 89.",
		"job 88, ranks 0-1 of 2", "job 89, rank 1 of 3", "Job 88: 2 of 2 ranks watched")

	var many []fakeRank
	for id := range 12 {
		many = append(many, fakeJob(fmt.Sprint(id), 1)...)
	}
	wantWords(t, mergedText(t, folderOf(t, many...)), "... and 2 more jobs")
}

// Ranks on mpirun's node are in the batch script, and the others in a step.
func TestLaunchesInOneSlurmJob(t *testing.T) {
	ranks := slices.Concat(fakeJob("a", 2), fakeJob("b", 2))
	for i, place := range []string{"ENVIRONMENT=BATCH", "SLURM_STEP_ID=0", "ENVIRONMENT=BATCH", "SLURM_STEP_ID=1"} {
		ranks[i].variables = fmt.Sprintf(
			"SLURM_JOB_ID=88 %s PMIX_NAMESPACE=%s OMPI_COMM_WORLD_RANK=%d OMPI_COMM_WORLD_SIZE=2",
			place, ranks[i].job, ranks[i].rank)
	}
	var got []string
	for _, j := range merged(t, folderOf(t, ranks...)).Jobs {
		got = append(got, fmt.Sprint(j.ID, " ", j.Watched, j.Missing))
	}
	wantSame(t, "jobs", got, []string{"88 2 []", "88/b 2 []"})
}

func TestEndsAreReported(t *testing.T) {
	ranks := fakeJob("88", 4)
	ranks[1].exit.WaitStatus = 7 << 8
	ranks[2].exit.WaitStatus = 11 | 0x80 // with a core dump
	ranks[3].exit = trace.Exit{WaitStatus: 9, OutOfMemory: true}
	folder := folderOf(t, ranks...)
	var got []string
	for _, p := range merged(t, folder).Processes {
		got = append(got, fmt.Sprint(p.End, " ", p.ExitCode, p.Signal))
	}
	wantSame(t, "ends", got, []string{"exited 0 0", "exited 7 0", "killed 0 11", "oom-killed 0 9"})
	wantWords(t, mergedText(t, folder), "UNDECIDED rank 3 (pid 103 on n0) was killed for lack of memory",
		"rank 2 (pid 102 on n0) was killed by SIGSEGV", "4 MiB of RDMA registrations")
}

func TestOutputNeverReplacesATraceInAFolder(t *testing.T) {
	ranks := fakeJob("88", 1)
	folder := folderOf(t, ranks...)
	path := filepath.Join(folder, ranks[0].fileName())
	_, stderr := invoke(t, exitError, "report", "--force", "-o", path, folder)
	wantWords(t, stderr, "is one of the traces")
	if contents, _ := os.ReadFile(path); !slices.Equal(contents, ranks[0].trace()) {
		t.Error("the trace has changed")
	}
}

func TestNamesStayText(t *testing.T) {
	folder := folderOf(t, hostileJob()...)
	putFile(t, folder, escapes+".mrt", nil)
	for _, format := range []string{"text", "json", "html"} {
		stdout, stderr := invoke(t, 0, "report", "--format", format, folder)
		for _, r := range stdout + stderr {
			if r != '\n' && !unicode.IsPrint(r) {
				t.Fatalf("the %s report has %U", format, r)
			}
		}
	}
	r := merged(t, folder)
	f := onlyFinding(t, r)
	wantSame(t, "the command in JSON", r.Processes[0].Command, markup+escapes)
	wantSame(t, "the function in JSON", f.Stack[f.OwnFrame].Function, "exchange"+markup+escapes)
}
