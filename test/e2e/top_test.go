package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// pane is a terminal, in a tmux of its own.
type pane struct {
	t      *testing.T
	socket string
}

func openPane(t *testing.T, script string) *pane {
	t.Helper()
	testenv.Need(t, "tmux")
	p := &pane{t, filepath.Join(t.TempDir(), "s")}
	p.tmux("new-session", "-d", "-x", "100", "-y", "50", "sh", "-c", script+"; echo exit code $?; read -r _")
	t.Cleanup(func() { p.tmux("kill-server") })
	return p
}

func (p *pane) tmux(args ...string) string {
	p.t.Helper()
	return testenv.Output(p.t, "tmux", append([]string{"-f", os.DevNull, "-S", p.socket}, args...)...)
}

// await returns the screen once it matches.
func (p *pane) await(pattern string) (screen string) {
	p.t.Helper()
	wanted := regexp.MustCompile("(?m)" + pattern)
	for start := time.Now(); !wanted.MatchString(screen); screen = p.tmux("capture-pane", "-p") {
		if time.Sleep(100 * time.Millisecond); time.Since(start) > patience/3 {
			p.t.Fatalf("waited in vain for %s on this screen:\n%s", pattern, screen)
		}
	}
	return screen
}

// leakerAndPool starts two ranks. The first has an escape sequence in its name.
func leakerAndPool(t *testing.T) (leaker, pool int) {
	t.Parallel()
	hostile := filepath.Join(t.TempDir(), "a\x1b[2Jb")
	if err := os.Symlink(fixture("shapes"), hostile); err != nil {
		t.Fatal(err)
	}
	return command(t, hostile, "leak", "2000").with("PMI_RANK=1").start().Process.Pid, command(t, fixture("shapes"), "pool", "2000").with("PMI_RANK=0").start().Process.Pid
}

const (
	growingRank = `^1 +%d +a\?\[2Jb .* [\d.]+ [KM]iB +\+[\d.]+ [KM]iB/s +0 B +- +\d+$`
	growingSite = `^mr +[\d.]+ [KM]iB +\+[\d.]+ [KM]iB/s +\d+ +shapes.c:\d+ in leak_always$`
)

func TestTopOnATerminal(t *testing.T) {
	leaker, pool := leakerAndPool(t)
	p := openPane(t, fmt.Sprintf("was=$(stty -g); %s top -p %d,%d && [ $was = $(stty -g) ]", fixture("mrtrace"), pool, leaker))
	p.await(`^RANK .*\n` + fmt.Sprintf(growingRank, leaker) + fmt.Sprintf(`\n0 +%d +shapes `, pool))
	p.await(growingSite)
	p.await(`\A.* LEAK .*\n  leak: shapes.c:\d+ in leak_always: RDMA .*, rank 1 of 2\n.* regions on sim0, \+`)

	p.tmux("resize-window", "-x", "40", "-y", "9")
	p.await(`\A.* LEAK .*\n.*\n.*\n\nRANK .*\n1 .*\n\.\.\. and 1 more\n\nKIND`)
	p.tmux("resize-window", "-x", "100", "-y", "50")

	p.tmux("send-keys", "q")
	screen := p.await(`^exit code \d+`)
	wantText(t, screen, "in leak_always: RDMA registrations are not released", "> leak_always", "exit code 0")
	if modes := p.tmux("display-message", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"); modes != "0 1 1\n" || strings.Contains(screen, "RANK") {
		t.Errorf("the terminal is left with the modes %q and this screen:\n%s", modes, screen)
	}
}

func TestTopInAPipe(t *testing.T) {
	leaker, pool := leakerAndPool(t)
	path := filepath.Join(t.TempDir(), "top.mrt")
	// The reader goes at the first verdict.
	top := command(t, "bash", "-o", "pipefail", "-c", fmt.Sprintf("%s top -o %s -p %d,%d | sed '/  leak: /q'", fixture("mrtrace"), path, pool, leaker))
	top.trace = path
	text := top.run(0)
	for _, pattern := range []string{fmt.Sprintf(growingRank, leaker), growingSite, `^  leak: shapes.c:\d+ in leak_always`} {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("missing %s in:\n%s", pattern, text)
		}
	}
	if all := text + top.errors(); strings.ContainsAny(all, "\x1b\r") {
		t.Errorf("these are not plain lines: %q", all)
	}
	if r := top.report(); r.Verdict != analyzer.Leak || strings.Contains(strings.Join(r.Warnings, " "), "incomplete") {
		t.Errorf("the trace says %s, and %q", r.Verdict, r.Warnings)
	}
}

func TestALongReportShowsProgress(t *testing.T) {
	t.Parallel()
	slow := filepath.Join(t.TempDir(), "slow.mrt")
	if err := syscall.Mkfifo(slow, 0o600); err != nil {
		t.Fatal(err)
	}
	p := openPane(t, fixture("mrtrace")+" report "+slow+" | sed -n 1,5p") // so that nothing scrolls away
	recorded, disk := must(os.ReadFile(filepath.Join(testenv.Root(), "fixtures", "traces", "openmpi-leak.mrt"))), must(os.OpenFile(slow, os.O_WRONLY, 0))
	defer disk.Close()
	time.Sleep(1500 * time.Millisecond)
	must(disk.Write(recorded))
	p.await(`^mrtrace: read [\d.]+ (Ki)?B`)
	_ = disk.Close()
	if screen := p.await(`^exit code 0`); !strings.HasPrefix(screen, "LEAK ") || strings.Contains(screen, "mrtrace: read") {
		t.Errorf("the progress is not cleared:\n%s", screen)
	}
}
