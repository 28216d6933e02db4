package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/test/testenv"
)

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

const browserTimeout = 2 * time.Minute

var chromiumFlags = []string{
	"--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--remote-debugging-pipe",
	// Its sandbox does not run as root.
	"--no-sandbox",
	// It resolves no name, so it reaches nothing.
	"--disable-background-networking", "--disable-component-update", "--no-proxy-server",
	"--host-resolver-rules=MAP * ~NOTFOUND",
}

// startChromium returns the pipes to a browser that ends with the test.
func startChromium(t *testing.T) (in, out *os.File) {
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

	ctx, cancel := context.WithTimeout(context.Background(), browserTimeout)
	t.Cleanup(cancel)
	home := t.TempDir()
	command := exec.CommandContext(ctx, "chromium", chromiumFlags...)
	command.Args = append(command.Args, "--user-data-dir="+home, "about:blank")
	command.Env = append(os.Environ(), "HOME="+home)
	command.ExtraFiles = []*os.File{theirIn, theirOut}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	// Wait returns once the last of its children has closed this, so none still writes in its folder.
	command.Stderr = io.Discard
	command.WaitDelay = browserTimeout
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = command.Cancel()
		_ = command.Wait()
		in.Close()
		out.Close()
	})
	_ = out.SetReadDeadline(time.Now().Add(browserTimeout))
	return in, out
}

func startBrowser(t *testing.T) *browser {
	if testing.Short() {
		testenv.Skip(t, "a browser is slow")
	}
	testenv.Need(t, "chromium")
	in, out := startChromium(t)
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

// load shows a page in a window of some width, and notes what it requests.
func (b *browser) load(url string, width int) {
	b.t.Helper()
	window := object{"width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false}
	b.call("Emulation.setDeviceMetricsOverride", window, nil)
	b.isLoaded = false
	b.requests = nil
	b.call("Page.navigate", object{"url": url}, nil)
	for !b.isLoaded || len(b.requests) == 0 {
		b.next()
	}
}

// each evaluates an expression in e for every element that matches.
func (b *browser) each(selector, expression string) []string {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value []string }
		ExceptionDetails json.RawMessage
	}
	script := "[...document.querySelectorAll(`" + selector + "`)].map(e => String(" + expression + "))"
	b.call("Runtime.evaluate", object{"returnByValue": true, "expression": script}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return strings.Join(b.each(selector, "e.innerText ?? e.textContent"), "\n")
}
