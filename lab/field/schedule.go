package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/mrtrace/mrtrace/test/testenv"
)

const (
	// busySlots is what a busy case counts for, among the cases that run at once.
	busySlots = 4
	// guestSlots is how many cases share a guest's one emulated CPU.
	guestSlots  = 3
	guestKernel = "6.12"
)

// outcome is what is kept of a job, beside its trace and its log.
type outcome struct {
	// Failure says why there is nothing to score.
	Failure string `json:"failure,omitempty"`
	// LostBytes is what the job says that it lost while it was traced.
	LostBytes int64 `json:"lost_bytes"`
}

func (w *workspace) saveOutcome(c fieldCase, how way, o outcome) {
	text, err := json.Marshal(o)
	if err == nil {
		err = os.WriteFile(w.kept(c, how, ".json"), text, 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "field:", err) // and the case is scored as one that did not run
	}
}

func (w *workspace) loadOutcome(c fieldCase, how way) outcome {
	var o outcome
	text, err := os.ReadFile(w.kept(c, how, ".json"))
	if err == nil {
		err = json.Unmarshal(text, &o)
	}
	if err != nil {
		o.Failure = "it was not run: " + err.Error()
	}
	return o
}

// failAll replaces whatever was kept of a case with a failure.
func (w *workspace) failAll(c fieldCase, ways []way, why string) {
	for _, how := range ways {
		w.saveOutcome(c, how, outcome{Failure: why})
	}
}

// traceAll traces each case in each way, and keeps an outcome for every one.
func (w *workspace) traceAll(ctx context.Context, cases []fieldCase, ways []way) error {
	if os.Geteuid() != 0 {
		return errors.New("tracing needs root; `make field` uses sudo")
	}
	if inGuest {
		w.traceHere(ctx, cases, ways)
		return ctx.Err()
	}
	var hostCases, guestCases []fieldCase
	for _, c := range cases {
		err := w.prepare(c)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			w.failAll(c, ways, err.Error())
		case c.needsRDMA:
			w.failAll(c, ways, "the guest did not get to it")
			guestCases = append(guestCases, c)
		default:
			hostCases = append(hostCases, c)
		}
	}
	var guest sync.WaitGroup
	if len(guestCases) > 0 {
		guest.Go(func() {
			if err := w.traceInGuest(ctx, guestCases); err != nil {
				fmt.Fprintln(os.Stderr, "field: the guest:", err)
			}
		})
	}
	w.traceHere(ctx, hostCases, ways)
	guest.Wait()
	return ctx.Err()
}

// traceHere traces the cases on this machine, as many at once as there are slots.
func (w *workspace) traceHere(ctx context.Context, cases []fieldCase, ways []way) {
	taken := make(chan struct{}, max(*slots, 1))
	var jobs sync.WaitGroup
	defer jobs.Wait()
	for _, how := range ways {
		for _, c := range cases {
			weight := 1
			if c.isBusy {
				weight = min(busySlots, cap(taken))
			}
			for range weight {
				taken <- struct{}{}
			}
			if ctx.Err() != nil {
				return
			}
			jobs.Go(func() {
				w.saveOutcome(c, how, w.trace(ctx, c, how))
				for range weight {
					<-taken
				}
			})
		}
	}
}

// traceInGuest has this same program trace the cases in one guest, which writes to the folder of traces.
func (w *workspace) traceInGuest(ctx context.Context, cases []fieldCase) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var names []string
	for _, c := range cases {
		names = append(names, regexp.QuoteMeta(c.name))
	}
	boot := exec.CommandContext(ctx, labScript("boot"), "-o", w.traces, guestKernel, self,
		"-mrtrace", w.mrtrace, "-built", w.built, "-traces", "/run/out", "-parallel", strconv.Itoa(guestSlots),
		"-ways", *wayNames, "-cases", "^("+strings.Join(names, "|")+")$")
	boot.Env = append(os.Environ(), "MRTRACE_GUEST_TIMEOUT=2700")
	boot.Cancel = func() error { return boot.Process.Signal(syscall.SIGTERM) }
	boot.Stdout = os.Stderr
	boot.Stderr = os.Stderr
	return boot.Run()
}

func labScript(name string) string { return filepath.Join(testenv.Root(), "lab", name) }
