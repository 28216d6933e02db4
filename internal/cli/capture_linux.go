package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/record/totals"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// session is a recording, with probes or without.
type session interface {
	Run(*launch.Job) (exitCode int, _ record.Summary, _ error)
	Attach(context.Context, *selector.Attachment) (record.Summary, error)
}

// captureFlags are those that run, attach and top share, and what follows from them.
type captureFlags struct {
	flags                            *pflag.FlagSet
	output                           string
	force, avoidReturnProbes, noHold bool
	requireProbes, sample            bool
	ringSize, maxSize                size
	heap, heapAfter                  offset
	suppressions                     *suppressionFiles

	owner    *launch.User // for whom root traces, and who is not trusted
	launch   trace.Launch
	analysis analyzer.Options
	file     *outfile.File
}

const (
	defaultHeapWindow = 10 * time.Second
	defaultRingSize   = 32 << 20
	rankRingSize      = 4 << 20
)

func addCaptureFlags(command *cobra.Command, defaultOutput string) *captureFlags {
	flags := command.Flags()
	c := &captureFlags{flags: flags, ringSize: size{least: 4 << 10, most: 1 << 30}, maxSize: size{least: 64 << 10}}
	flags.StringVarP(&c.output, "output", "o", defaultOutput, "the trace's `path`; in a folder it gets a unique name")
	flags.BoolVar(&c.force, "force", false, "overwrite the trace if it exists")
	flags.Var(&c.ringSize, "ring-size", "the buffer between the kernel and mrtrace (default 32M, or 4M for a tracer that is started as a rank)")
	flags.Var(&c.maxSize, "max-size", "replace old events by a summary when the trace grows beyond this")
	flags.Var(&c.heap, "heap", "trace every call of malloc and its family for this long, which slows them; --heap=0 also turns off the short sample that a growing heap gets by default")
	flags.Lookup("heap").NoOptDefVal = defaultHeapWindow.String()
	flags.Var(&c.heapAfter, "heap-after", "start the window of --heap this long into the trace; it implies --heap")
	c.suppressions = addSuppressions(command)
	flags.BoolVar(&c.requireProbes, "require-probes", false, "fail if probes can't be placed, and don't sample instead")
	flags.BoolVar(&c.sample, "sample", false, "place no probes, and only sample the kernel's totals")
	flags.BoolVar(&c.avoidReturnProbes, "avoid-return-probes", false, "probe ret instructions where possible, as on kernels whose return probes clash with seccomp")
	command.MarkFlagsMutuallyExclusive("sample", "require-probes")
	return c
}

// ownerID is the user whose processes alone may be traced, or nil.
func (c *captureFlags) ownerID() *int {
	if c.owner != nil {
		return &c.owner.UID
	} else if !privilege.IsRoot() {
		return new(os.Getuid())
	}
	return nil
}

func (c *captureFlags) fileOptions(force bool) outfile.Options {
	if c.owner != nil {
		return outfile.Options{Force: force, Owner: c.owner, OnlyAsOwner: true}
	}
	return fileOptions(force)
}

// start checks all that it can first, so that --force does not remove an old trace for nothing.
// Targets has the pids to attach to, and is nil for a job.
func (c *captureFlags) start(targets []int, progress func(record.Progress)) (_ session, err error) {
	unblockStderr()
	if c.analysis.Suppressions, err = c.suppressions.read(); err != nil {
		return nil, err
	}
	attached := targets != nil
	c.launch.IsPart = jobenv.Rank(os.Environ()) != nil || c.owner != nil
	if c.ringSize.bytes == 0 {
		if c.ringSize.bytes = defaultRingSize; c.launch.IsPart && !attached {
			c.ringSize.bytes = rankRingSize
		}
	}
	var reason error
	if !c.sample {
		if reason, err = whyNoProbes(); err != nil {
			return nil, err
		}
	}
	if reason, err = c.fitUnderLimit(targets, reason); err != nil {
		return nil, err
	} else if reason != nil && c.requireProbes {
		return nil, fmt.Errorf("%w, and --require-probes forbids sampling instead", reason)
	}

	host, _ := os.Hostname()
	name := fmt.Sprintf("mrtrace-%s-%s-%s.mrt", strings.ReplaceAll(unsafeInName.ReplaceAllString(host, "_"), "/", "_"),
		time.Now().Format("20060102-150405"), strings.ToLower(rand.Text()[:8]))
	if c.file, err = outfile.Prepare(c.output, name, c.fileOptions(c.force)); err != nil {
		return nil, err
	}
	s, err := c.startSession(record.Options{Output: c.file, MaxSize: c.maxSize.bytes, Version: version(), Launch: c.launch, Warn: warn, Progress: progress}, attached, reason)
	if err != nil {
		c.file.Discard()
	}
	return s, err
}

func (c *captureFlags) startSession(options record.Options, attached bool, reason error) (s session, err error) {
	if c.heapAfter > 0 && !c.flags.Changed("heap") {
		c.heap = offset(defaultHeapWindow)
	}
	if reason == nil && !c.sample {
		if s, reason, err = c.startProbing(options, attached); reason == nil || c.requireProbes {
			if c.heap > 0 && c.speaksForAll() && err == nil {
				say(fmt.Sprintf("--heap: for %s, each call of malloc or free costs about %d µs more; a thread that makes 100,000 a second runs at half its speed",
					units.Duration(time.Duration(c.heap)), report.HeapCallCost.Microseconds()))
			}
			return s, errors.Join(reason, err)
		}
	}
	if reason != nil && c.speaksForAll() {
		warn(fmt.Sprintf("%v. Sampling the kernel's totals instead, which names the growing kind and rank but no call site; `mrtrace doctor` says more", reason))
	}
	if err := privilege.KeepOnly(0); err != nil {
		return nil, err
	}
	return totals.New(options, attached)
}

// speaksForAll keeps many tracers from all saying the same.
func (c *captureFlags) speaksForAll() bool {
	rank := jobenv.Rank(os.Environ())
	return rank == nil || *rank == 0
}
