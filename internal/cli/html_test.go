package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/test/testenv"
)

var screenshots = flag.String("screenshots", "", "save a picture of each HTML report in this folder")

// browser drives one tab of a headless Chromium by the DevTools protocol, over pipes.
type browser struct {
	t        *testing.T
	in       *os.File
	out      *bufio.Reader
	calls    int
	session  string
	isLoaded bool
	requests []string // and what the page's policy refused
}

type object = map[string]any

func startBrowser(t *testing.T) *browser {
	testenv.Need(t, "chromium")
	const patience = 2 * time.Minute
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	theirIn, in, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer theirIn.Close()
	out, theirOut, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer theirOut.Close()
	home := t.TempDir()
	// Its sandbox does not run as root. It resolves no name, so it reaches nothing.
	command := exec.CommandContext(ctx, "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--remote-debugging-pipe",
		"--disable-background-networking", "--disable-component-update", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir="+home, "about:blank")
	command.Env, command.ExtraFiles = append(os.Environ(), "HOME="+home), []*os.File{theirIn, theirOut}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_, _, _, _ = command.Cancel(), command.Wait(), in.Close(), out.Close()
		for start := time.Now(); os.RemoveAll(home) != nil && time.Since(start) < 5*time.Second; { // its children die a moment later
			time.Sleep(20 * time.Millisecond)
		}
	})
	_ = out.SetReadDeadline(time.Now().Add(patience))

	b := &browser{t: t, in: in, out: bufio.NewReader(out)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Network", "Log"} {
		b.call(domain+".enable", object{}, nil)
	}
	return b
}

type browserMessage struct {
	ID            int
	Method        string
	Result, Error json.RawMessage
	Params        struct {
		Request struct{ URL string }
		Entry   struct{ Text string }
	}
}

func (b *browser) next() (m browserMessage) {
	b.t.Helper()
	data, err := b.out.ReadBytes(0)
	if err == nil {
		err = json.Unmarshal(data[:len(data)-1], &m)
	}
	switch {
	case err != nil || m.Error != nil:
		b.t.Fatalf("Chromium: %v %s", err, m.Error)
	case m.Method == "Page.loadEventFired":
		b.isLoaded = true
	case m.Method == "Network.requestWillBeSent", m.Method == "Log.entryAdded":
		b.requests = append(b.requests, m.Params.Request.URL+m.Params.Entry.Text)
	}
	return m
}

func (b *browser) call(method string, params object, result any) {
	b.t.Helper()
	b.calls++
	request := object{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	data, _ := json.Marshal(request)
	if _, err := b.in.Write(append(data, 0)); err != nil {
		b.t.Fatal(err)
	}
	m := b.next()
	for m.ID != b.calls {
		m = b.next()
	}
	if result != nil {
		if err := json.Unmarshal(m.Result, result); err != nil {
			b.t.Fatal(err)
		}
	}
}

// each evaluates an expression in e for every element that matches.
func (b *browser) each(selector, expression string) []string {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value []string }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{"returnByValue": true, "expression": "[...document.querySelectorAll(`" + selector + "`)].map(e => String(" + expression + "))"}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return strings.Join(b.each(selector, "e.innerText ?? e.textContent"), "\n")
}

// open shows the report on some traces, and checks what holds for every page.
func (b *browser) open(t *testing.T, width int, traces string) {
	b.t = t
	path := filepath.Join(t.TempDir(), "report.html")
	invoke(t, 0, "report", "--format", "html", "-o", path, traces)
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.isLoaded, b.requests = false, nil
	b.call("Page.navigate", object{"url": "file://" + path}, nil)
	for !b.isLoaded || len(b.requests) == 0 {
		b.next()
	}
	wantSame(t, "too wide", b.each("html", "e.scrollWidth > e.clientWidth"), []string{"false"})
	wantSame(t, "what could load or run", b.each("script, img, iframe, a, b > b, [src], [onerror]", "e.outerHTML"), []string{})
	wantSame(t, "requests", b.requests, []string{"file://" + path})
	if labels := b.each("svg text", "e.getBBox().x < 0 || e.getBBox().y < 0 || e.getBBox().x + e.getBBox().width > 520"); slices.Contains(labels, "true") {
		t.Errorf("label %d is outside its chart", slices.Index(labels, "true"))
	}
	if *screenshots != "" {
		var picture struct{ Data []byte }
		b.call("Page.captureScreenshot", object{"captureBeyondViewport": true}, &picture)
		putFile(t, *screenshots, filepath.Base(t.Name())+".png", picture.Data)
	}
}

func TestHTMLInABrowser(t *testing.T) {
	b := startBrowser(t)
	t.Run("recorded", func(t *testing.T) {
		b.open(t, 1200, filepath.Join(testenv.Root(), "fixtures", "traces", "openmpi-leak.mrt"))
		wantWords(t, b.text("h1"), "LEAK RDMA registrations grow without bound")
		wantWords(t, b.text("article .marked"), "exchange_halo halo.c:15 <- your code")
	})

	t.Run("thousand", func(t *testing.T) {
		ranks := fakeJob("88", 1000)
		ranks[137].leak, ranks[138].leak, ranks[777].leak = mib, 2*mib, 16*mib
		b.open(t, 1200, folderOf(t, slices.Delete(ranks, 500, 504)...))
		wantWords(t, b.text("h1"), "LEAK 996 of 1000 ranks watched")
		wantWords(t, b.text(".lines"), "on 249 hosts. Missing: ranks 500-503. Outliers: rank 777 with 644 MiB")
		wantWords(t, b.text("article svg"), "0 s 5 s 10 s 15 s 20 s")
		wantWords(t, b.text("body > .pair"), "RDMA registrations", "the memlock limit: 1 GiB", "Resident host memory", "the machine's RAM: 256 GiB")
		wantWords(t, b.text("article"), "ranks 137-138,777", "exchange solver.c:30 <- your code", "Outliers: rank 777.")
		const rises = "e.points[0].y - e.points[e.points.length - 1].y > 50"
		wantSame(t, "which of the medians and the highest rise", b.each("body > .pair polyline", rises), []string{"false", "true", "false", "false"})
		wantSame(t, "the finding's curve rises", b.each("article polyline", rises), []string{"true"})

		wantSame(t, "cells", b.each(".heat", "e.querySelectorAll('td').length"), []string{"1000", "1000"})
		wantSame(t, "each map fits a screen", b.each(".heat", "e.offsetHeight < 600"), []string{"true", "true"})
		wantSame(t, "cells are large enough", slices.Compact(b.each(".heat td", "e.offsetWidth >= 14 && e.offsetHeight >= 14")), []string{"true"})
		const rankByEye = "+e.parentNode.cells[0].innerText + e.cellIndex - 1 + ' is ' + e.title"
		wantSame(t, "marked", b.each(".heat .blamed", rankByEye), []string{"137 is rank 137 on n34: 44 MiB", "138 is rank 138 on n34: 84 MiB", "777 is rank 777 on n194: 644 MiB"})
		wantSame(t, "the darkest", b.each(".heat .blamed.s7", "e.title"), []string{"rank 777 on n194: 644 MiB"})
		wantSame(t, "missing", len(b.each(".heat .missing", "e.title")), 2*4)
	})

	t.Run("healthy", func(t *testing.T) {
		b.open(t, 1200, folderOf(t, fakeJob("88", 4)...))
		wantSame(t, "the verdict", b.text("h1, article"), "ok no leak")
	})

	t.Run("narrow", func(t *testing.T) {
		ranks := fakeJob("88", 256)
		sharing(&ranks[0], &ranks[1], false)
		b.open(t, 420, folderOf(t, ranks...))
		wantWords(t, b.text("article"), "open_grid", "The owner allocated it here: main solver.c:10 share_grid")
	})

	t.Run("hostile", func(t *testing.T) {
		b.open(t, 1200, folderOf(t, hostileJob()...))
		wantSame(t, "the title", b.text("title"), "mrtrace: leak")
		for _, selector := range []string{"h1", ".lines", ".stack"} {
			wantWords(t, b.text(selector), markup+"?[2J?2J")
		}
		wantWords(t, strings.Join(b.each(".heat td", "e.title"), "\n"), "rank 0 on 0"+markup)
	})
}
