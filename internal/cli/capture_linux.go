package cli

import (
	"cmp"
	"crypto/rand"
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
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/record/totals"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// captureFlags are those that run, attach and top share, and what follows from them.
type captureFlags struct {
	flags             *pflag.FlagSet
	output            string
	force             bool
	ringSize, maxSize size
	heap, heapAfter   offset
	suppressions      *suppressionFiles
	requireProbes     bool
	sample            bool
	avoidReturnProbes bool
	noHold            bool
	noPreload         bool
	onlyLibrary       bool

	owner    *launch.User // for whom root traces, and who is not trusted
	launch   trace.Launch
	analysis analyzer.Options
	file     *outfile.File
	library  library
	// noProbes is why the totals are sampled, if the user did not ask for that. The first reason stays.
	noProbes error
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
	flags.Var(&c.ringSize, "ring-size",
		"the buffer between the kernel and mrtrace (default 32M, or 4M for a tracer that is started as a rank)")
	flags.Var(&c.maxSize, "max-size", "replace old events by a summary when the trace grows beyond this")
	flags.Var(&c.heap, "heap", "trace every call of malloc and its family for this long, which slows them, "+
		"and preload nothing; --heap=0 turns off the short samples that a growing heap gets without the library")
	flags.Lookup("heap").NoOptDefVal = defaultHeapWindow.String()
	flags.Var(&c.heapAfter, "heap-after", "start the window of --heap this long into the trace; it implies --heap")
	c.suppressions = addSuppressions(command)
	addMyCode(command, &c.analysis.MyCode)
	flags.BoolVar(&c.requireProbes, "require-probes", false, "fail if probes can't be placed, and don't sample instead")
	flags.BoolVar(&c.sample, "sample", false, "place no probes, preload nothing, and only sample the kernel's totals")
	flags.BoolVar(&c.avoidReturnProbes, "avoid-return-probes", false,
		"probe ret instructions where possible, as on kernels whose return probes clash with seccomp")
	command.MarkFlagsMutuallyExclusive("sample", "require-probes")
	return c
}

// ownerID is the user whose processes alone may be traced, or nil.
func (c *captureFlags) ownerID() *int {
	if c.owner != nil {
		return &c.owner.UID
	}
	if !privilege.IsRoot() {
		return new(os.Getuid())
	}
	return nil
}

func (c *captureFlags) fileOptions() outfile.Options {
	if c.owner != nil {
		return outfile.Options{Force: c.force, Owner: c.owner, OnlyAsOwner: true}
	}
	return fileOptions(c.force)
}

// start checks all that it can first, so that --force does not remove an old trace for nothing.
// Targets has the pids to attach to, and is nil for a job. Progress may be nil.
func (c *captureFlags) start(targets []int, progress func(record.Progress)) (*record.Session, error) {
	unblockStderr()
	attached := targets != nil
	c.fillDefaults(attached)
	err := c.check(targets)
	if err != nil {
		return nil, err
	}
	c.file, err = outfile.Prepare(c.output, uniqueTraceName(), c.fileOptions())
	if err != nil {
		return nil, err
	}
	session, err := c.newSession(record.Options{
		Output: c.file, MaxSize: c.maxSize.bytes, Version: version(), Attached: attached, Launch: c.launch,
		Warn: warn, Progress: progress,
	})
	if err != nil {
		c.file.Discard()
	}
	return session, err
}

func (c *captureFlags) fillDefaults(attached bool) {
	c.launch.IsPart = jobenv.Rank(os.Environ()) != nil || c.owner != nil
	if c.ringSize.bytes == 0 {
		c.ringSize.bytes = defaultRingSize
		if c.launch.IsPart && !attached {
			c.ringSize.bytes = rankRingSize
		}
	}
	if c.heapAfter > 0 && !c.flags.Changed("heap") {
		c.heap = offset(defaultHeapWindow)
	}
}

// check reads the suppressions, and finds out whether the machine and the job's limit allow probes.
func (c *captureFlags) check(targets []int) (err error) {
	c.analysis.Suppressions, err = c.suppressions.read()
	if err != nil {
		return err
	}
	if c.wantsProbes() {
		c.noProbes, err = whyNoProbes()
		libraryStandsIn := c.library.job != nil && !c.requireProbes
		if err != nil && !libraryStandsIn {
			return err
		}
		c.noProbes = cmp.Or(c.noProbes, err)
	}
	if err := c.fitUnderLimit(targets); err != nil {
		return err
	}
	if c.noProbes != nil && c.requireProbes {
		return fmt.Errorf("%w, and --require-probes forbids sampling instead", c.noProbes)
	}
	return nil
}

// uniqueTraceName is for a trace that goes into a folder.
func uniqueTraceName() string {
	host, _ := os.Hostname()
	host = strings.ReplaceAll(unsafeInName.ReplaceAllString(host, "_"), "/", "_")
	suffix := strings.ToLower(rand.Text()[:8])
	return fmt.Sprintf("mrtrace-%s-%s-%s.mrt", host, time.Now().Format("20060102-150405"), suffix)
}

// newSession chooses the sources, and starts the trace.
func (c *captureFlags) newSession(options record.Options) (*record.Session, error) {
	if !c.wantsProbes() || c.noProbes != nil {
		return c.newSamplingSession(options)
	}
	probes, err := c.loadProbes(options.Attached)
	if isAnsweredBySampling(err) && !c.requireProbes {
		c.noProbes = err
		return c.newSamplingSession(options)
	}
	if err != nil {
		return nil, err
	}
	others, _ := c.withFaults(c.library.sources(false))
	c.connectGate(probes)
	session, err := record.NewSession(options, probes, others...)
	if err == nil && c.heap > 0 && isFirstTracer() {
		say(fmt.Sprintf("--heap: for %s, each call of malloc or free costs about %d µs more; "+
			"a thread that makes 100,000 a second runs at half its speed",
			units.Duration(time.Duration(c.heap)), report.HeapCallCost.Microseconds()))
	}
	return session, err
}

func (c *captureFlags) newSamplingSession(options record.Options) (*record.Session, error) {
	if err := privilege.KeepOnly(0); err != nil {
		return nil, err
	}
	others, whyNoFaults := c.withFaults(c.library.sources(true))
	if c.noProbes != nil && !c.library.isLoaded && isFirstTracer() {
		outcome := "and page faults: they name the growing kind and rank, and a suspect line for host memory"
		if whyNoFaults != nil {
			outcome = fmt.Sprintf("which names the growing kind and rank but no line, "+
				"as page faults can't be sampled either (%v)", whyNoFaults)
		}
		hint := "`mrtrace doctor` says more"
		if options.Attached {
			hint = "`mrtrace run -- COMMAND` names the lines with no privilege"
		} else if c.heap > 0 {
			hint = "without --heap, the preloaded library would name the lines"
		}
		warn(fmt.Sprintf("%v. Sampling the kernel's totals instead, %s; %s", c.noProbes, outcome, hint))
	}
	return record.NewSession(options, totals.New(), others...)
}

// withFaults adds the source that samples page faults, unless it says why not.
func (c *captureFlags) withFaults(sources []record.Source) (_ []record.Source, whyNot error) {
	if c.sample {
		return sources, nil
	}
	source, err := faultSource(cmp.Or(c.owner, c.library.user))
	if err != nil {
		return sources, err
	}
	return append(sources, source), nil
}

func (c *captureFlags) wantsProbes() bool { return !c.sample && !c.onlyLibrary }

// wantsLibrary reports whether run is to preload it. With --heap, the probes see every call of the allocator.
func (c *captureFlags) wantsLibrary() bool {
	hasWindow := c.heap > 0 || c.heapAfter > 0 && !c.flags.Changed("heap")
	return !c.noPreload && !c.sample && !hasWindow
}

// isFirstTracer is true for a lone tracer and for that of rank 0. It keeps many tracers from all saying the same.
func isFirstTracer() bool {
	rank := jobenv.Rank(os.Environ())
	return rank == nil || *rank == 0
}

// isOneOfMany reports whether a launcher has started other tracers beside this one.
func isOneOfMany() bool { return jobenv.Size(os.Environ()) > 1 }
