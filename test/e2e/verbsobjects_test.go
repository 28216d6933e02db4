package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// listedByTheKernel has the word of `rdma resource` for each kind that it knows.
var listedByTheKernel = map[string]string{
	analyzer.KindQP: "qp", analyzer.KindCQ: "cq", analyzer.KindSRQ: "srq", analyzer.KindPD: "pd",
	analyzer.KindVerbsContext: "ctx", analyzer.KindCMID: "cm_id",
}

// runObjects checks that what the job holds at its end is what the kernel lists.
func runObjects(t *testing.T, args ...string) *child {
	t.Helper()
	job := traced(t, append([]string{fixture("verbs-objects")}, args...)...).withRealVerbs().start()
	pid := must(strconv.Atoi(strings.Fields(job.line())[1]))
	listed := map[string]int64{}
	for kind, word := range listedByTheKernel {
		var objects []struct{ PID int }
		if err := json.Unmarshal([]byte(testenv.Output(t, "rdma", "-j", "resource", "show", word)), &objects); err != nil {
			t.Fatal(err)
		}
		for _, object := range objects {
			if object.PID == pid {
				listed[kind]++
			}
		}
	}
	job.finish(0)
	r := job.report()
	p := r.Processes[slices.IndexFunc(r.Processes, func(p analyzer.Process) bool { return p.PID == pid })]
	for kind := range listedByTheKernel {
		if u := p.Kinds[kind]; u.Live != listed[kind] || u.UnknownReleases != 0 || u.Failed != 0 || u.Watched != "probes" {
			t.Errorf("%v: the kernel lists %d of %s; got %+v", args, listed[kind], kind, u)
		}
	}
	return job
}

func inObjects(t *testing.T, function, comment string) string {
	return marked(t, function, "verbs-objects.c", comment)
}

func testEveryVerbsObjectHasItsLine(t *testing.T) {
	job := runObjects(t, "each", "faulty")
	r := job.report()
	leaks := findings(r, analyzer.Undecided)
	wanted := []struct{ kind, function, comment, release, limit string }{
		{"qp", "plain_pair", "makes a plain pair", "ibv_destroy_qp", "adapter"},
		{"qp", "extended_pair", "makes an extended pair", "ibv_destroy_qp", "adapter"},
		{"cq", "plain_completions", "makes a plain queue", "ibv_destroy_cq", "adapter"},
		{"cq", "extended_completions", "makes an extended queue", "ibv_destroy_cq", "adapter"},
		{"srq", "shared_queue", "makes a shared queue", "ibv_destroy_srq", "adapter"},
		{"pd", "another_domain", "makes a domain", "ibv_dealloc_pd", "adapter"},
		{"ah", "address_handle", "makes a handle", "ibv_destroy_ah", "adapter"},
		{"mw", "window", "makes a window", "ibv_dealloc_mw", "adapter"},
		{"comp_channel", "completion_channel", "makes a completion channel", "ibv_destroy_comp_channel", "open-files"},
		{"verbs_context", "another_context", "makes a context", "ibv_close_device", "open-files"},
		{"cm_channel", "event_channel", "makes an event channel", "rdma_destroy_event_channel", "open-files"},
		{"cm_id", "identifier", "makes an identifier", "rdma_destroy_id", ""},
		{"cm_id", "reject_request", "takes a request", "rdma_destroy_id", ""},
	}
	for _, want := range wanted {
		line := inObjects(t, want.function, want.comment)
		f := findingOf(t, r, func(f analyzer.Finding) bool { return f.Kind == want.kind && place(f) == line })
		if f.Verdict != analyzer.Leak || f.Count != 61 || f.Limit != want.limit || !strings.Contains(f.Advice, want.release) {
			t.Errorf("%s: got %s of %d, the limit %q and %q", line, f.Verdict, f.Count, f.Limit, f.Advice)
		}
	}
	if len(leaks) != len(wanted) {
		t.Errorf("there are %d findings:\n%s", len(leaks), job.fullText())
	}
	wantAllClear(t, runObjects(t, "each", "healthy").report())
}

func testABusyDomainListsAllThatBlocksIt(t *testing.T) {
	job := runObjects(t, "busy-domain", "faulty", "1")
	f := findingOf(t, job.report(), func(f analyzer.Finding) bool { return f.Rule == analyzer.RuleFailedRelease })
	for noun, function := range map[string]string{
		"queue pair": "extended_pair", "shared receive queue": "shared_queue", "memory window": "window",
	} {
		wantText(t, f.Evidence, fmt.Sprintf("1 %s from %s", noun, function))
	}
	if place(f) != inObjects(t, "busy_domain", "frees the domain") || f.Count != 3 {
		t.Errorf("got %+v", f)
	}
}
