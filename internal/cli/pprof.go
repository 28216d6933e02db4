package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/pprof/profile"
	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/cli/pprofweb"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/profiles"
)

const defaultProfile = "mrtrace.pb.gz"

type pprofFlags struct {
	kind     choice
	at       inUseTime
	address  string
	output   *outputFlags
	analysis *analysisFlags
}

func pprofCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pprof [flags] TRACE|DIR...",
		Short: "Write a pprof profile, or serve pprof's web interface; needs no privilege",
		Example: `  mrtrace pprof --kind mr job.mrt && go tool pprof -top mrtrace.pb.gz
  mrtrace pprof --http :8080 traces/`,
		Args: needs("a trace or a folder of traces"),
	}
	f := &pprofFlags{
		at:       inUseTime{text: "peak", time: analyzer.AtPeak},
		output:   addOutputFlags(command, defaultProfile),
		analysis: addAnalysisFlags(command),
	}
	for _, kind := range trace.Kinds() {
		f.kind.allowed = append(f.kind.allowed, kind.String())
	}
	flags := command.Flags()
	flags.Var(&f.kind, "kind", "only this `kind` of memory: "+strings.Join(f.kind.allowed, ", "))
	flags.Var(&f.at, "at", "the time of the inuse samples; a duration counts from the start of each trace")
	flags.StringVar(&f.address, "http", "",
		"serve pprof's web interface at this `address`, such as :8080; on loopback unless it has a host")
	command.MarkFlagsMutuallyExclusive("http", "output")
	command.RunE = action(exitError, func(paths []string) error {
		p, err := f.build(paths)
		if err != nil {
			return err
		}
		if flags.Changed("at") { // which says what its user wants to see
			p.DefaultSampleType = "inuse_space"
		}
		if flags.Changed("http") {
			return f.serve(p)
		}
		return f.write(p, paths)
	})
	return command
}

// build returns a profile whose comments are worth a warning each.
func (f *pprofFlags) build(paths []string) (*profile.Profile, error) {
	options, err := f.analysis.options()
	if err != nil {
		return nil, err
	}
	options.InUseAt = f.at.time
	r, err := analyze(paths, options)
	if err != nil {
		return nil, err
	}
	p, err := profiles.FromReport(r, profiles.Options{Kind: f.kind.value})
	if err != nil {
		return nil, err
	}
	if len(p.Sample) == 0 {
		warn("the profile is empty, as no traced call took such memory; " +
			"without probes only `run` sees calls, those of the heap, and `mrtrace report` has the totals")
	}
	return p, nil
}

func (f *pprofFlags) serve(p *profile.Profile) error {
	repeatWarnings(p.Comments)
	listener, err := pprofweb.Listen(f.address)
	if err != nil {
		const advice = "choose another with --http, where :0 takes any free port"
		return fmt.Errorf("can't serve at %q: %w; %s", f.address, err, advice)
	}
	return pprofweb.Serve(listener, p, func() {
		say(fmt.Sprintf("serving http://%s/ until Ctrl-C", listener.Addr()))
	})
}

func (f *pprofFlags) write(p *profile.Profile, traces []string) error {
	path, err := f.output.write(defaultProfile, traces, p.Write)
	if err != nil {
		return err
	}
	repeatWarnings(p.Comments)
	if len(p.Sample) > 0 && path != standardOutput {
		say(fmt.Sprintf("wrote %s. Next: go tool pprof -top %s", path, path))
	}
	return nil
}

// inUseTime is the --at flag.
type inUseTime struct {
	text string
	time time.Duration // as in analyzer.Options.InUseAt
}

func (t *inUseTime) Type() string   { return "peak|end|DURATION" }
func (t *inUseTime) String() string { return t.text }

func (t *inUseTime) Set(text string) error {
	switch text {
	case "peak":
		t.time = analyzer.AtPeak
	case "end":
		t.time = analyzer.AtEnd
	default:
		at, err := time.ParseDuration(text)
		if err != nil || at < 0 {
			return errors.New("give peak, end, or a duration such as 90s")
		}
		t.time = max(at, time.Nanosecond) // 0 means the peak
	}
	t.text = text
	return nil
}
