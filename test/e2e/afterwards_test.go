package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func servePprof(t *testing.T, address string) *child {
	t.Helper()
	return command(t, fixture("mrtrace"), "pprof", "--http", address, filepath.Join(testenv.Root(), "fixtures/traces/openmpi-leak.mrt"))
}

// servedAt returns the address that the server's socket is bound to.
func servedAt(server *child) *url.URL {
	server.t.Helper()
	var found []string
	eventually(server.t, "the server", func() bool {
		found = regexp.MustCompile(`serving (http://\S+) `).FindStringSubmatch(server.errors())
		return found != nil || state(server.Process.Pid) == "Z"
	})
	if found == nil {
		server.t.Fatal("the server ended")
	}
	return must(url.Parse(found[1]))
}

// fetchPage sends the given Host header, if any.
func fetchPage(t *testing.T, address, host string, wantStatus int) string {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))
	request.Host = host
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body := string(must(io.ReadAll(response.Body)))
	if response.StatusCode != wantStatus {
		t.Fatalf("%s gave %s, want %d: %.200s", address, response.Status, wantStatus, body)
	}
	return body
}

func TestPprofServesItsPages(t *testing.T) {
	t.Parallel()
	server := servePprof(t, ":0")
	server.Dir = t.TempDir()
	at := servedAt(server.with("HOME=" + server.Dir).start())
	for _, page := range []string{"", "ui/top", "ui/flamegraph", "ui/peek?f=exchange_halo"} {
		if !strings.Contains(fetchPage(t, at.String()+page, "", http.StatusOK), "exchange_halo") {
			t.Errorf("/%s lacks the leaking function", page)
		}
	}
	if p, err := profile.ParseData([]byte(fetchPage(t, at.String()+"ui/download", "", http.StatusOK))); err != nil || len(p.Sample) == 0 {
		t.Errorf("the download is %v, %v", p, err)
	}
	fetchPage(t, at.String()+"ui/top", "localhost:8080", http.StatusOK) // as through ssh -L
	fetchPage(t, at.String()+"ui/top", "elsewhere.invalid", http.StatusForbidden)

	second := servePprof(t, at.Port())
	second.run(1)
	wantText(t, second.errors(), "127.0.0.1:"+at.Port(), "address already in use", ":0 takes any free port")

	_ = server.Process.Signal(syscall.SIGTERM) // SIGINT is ignored if the tests run in the background
	if server.finish(-1); len(must(os.ReadDir(server.Dir))) > 0 {
		t.Errorf("the server left %v behind", must(os.ReadDir(server.Dir)))
	}
}

func TestPprofStaysOnLoopback(t *testing.T) {
	t.Parallel()
	for _, address := range []string{":0", "0", "", "localhost:0"} {
		if at := servedAt(servePprof(t, address).start()); at.Hostname() != "127.0.0.1" {
			t.Errorf("--http %q serves at %s", address, at)
		}
	}
	server := servePprof(t, ":99999")
	server.run(1)
	wantText(t, server.errors(), `can't serve at ":99999"`)
}

func TestDebugDirAddsSymbolsAfterwards(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "objcopy")
	program, right, wrong := filepath.Join(t.TempDir(), "shapes"), t.TempDir(), t.TempDir()
	debugFile := filepath.Join(right, "deep", "any-name")
	if err := os.Mkdir(filepath.Dir(debugFile), 0o700); err != nil {
		t.Fatal(err)
	}
	testenv.Output(t, "objcopy", "--strip-all", fixture("shapes"), program)
	testenv.Output(t, "objcopy", "--only-keep-debug", fixture("shapes"), debugFile)
	// None of these may be taken for it, or get in the way.
	testenv.Output(t, "cp", program, filepath.Join(right, "a-stripped-copy"))
	testenv.Output(t, "objcopy", "--only-keep-debug", fixture("threads"), filepath.Join(wrong, "shapes.debug"))
	testenv.Output(t, "mkfifo", filepath.Join(wrong, "pipe"))
	if err := os.WriteFile(filepath.Join(wrong, "cut-short"), must(os.ReadFile(debugFile))[:1000], 0o600); err != nil {
		t.Fatal(err)
	}
	// A stripped copy can come first, and a copy with symbols alone is still better than that.
	namesOnly := t.TempDir()
	testenv.Output(t, "cp", program, filepath.Join(namesOnly, "a"))
	testenv.Output(t, "objcopy", "--strip-debug", fixture("shapes"), filepath.Join(namesOnly, "b"))

	job := traced(t, program, "leak")
	job.run(0)
	if err := os.Remove(program); err != nil {
		t.Fatal(err)
	}
	want := marked(t, "leak_always", "shapes.c", "leaks always")
	for _, c := range []struct {
		flags []string
		place string
	}{
		{nil, " :0"},
		{[]string{"--debug-dir", wrong}, " :0"},
		{[]string{"--debug-dir", namesOnly}, "leak_always :0"},
		{[]string{"--debug-dir", wrong, "--debug-dir", namesOnly, "--debug-dir", right}, want},
	} {
		if f := only(t, job.report(c.flags...)); f.Verdict != analyzer.Leak || place(f) != c.place {
			t.Errorf("%v: %s at %q, want a leak at %q", c.flags, f.Verdict, place(f), c.place)
		}
		p := must(profile.ParseData([]byte(testenv.Output(t, fixture("mrtrace"), append([]string{"pprof", "-o", "-", job.trace}, c.flags...)...))))
		var places []string
		for _, location := range p.Location {
			for _, line := range location.Line {
				places = append(places, fmt.Sprintf("%s %s:%d", line.Function.Name, filepath.Base(line.Function.Filename), line.Line))
			}
		}
		if slices.Contains(places, want) != (c.place == want) {
			t.Errorf("%v: the profile has %q", c.flags, places)
		}
	}

	missing := command(t, fixture("mrtrace"), "report", "--debug-dir", filepath.Join(wrong, "missing"), job.trace)
	missing.run(1)
	wantText(t, missing.errors(), "--debug-dir", "missing: no such file or directory")
}
