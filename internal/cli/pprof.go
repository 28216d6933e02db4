package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/cli/pprofweb"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/profiles"
)

const defaultProfile = "mrtrace.pb.gz"

func pprofCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pprof [flags] TRACE|DIR...",
		Short: "Write a pprof profile, or serve pprof's web interface; needs no privilege",
		Example: `  mrtrace pprof --kind mr job.mrt && go tool pprof -top mrtrace.pb.gz
  mrtrace pprof --http :8080 traces/`,
		Args: needs("a trace or a folder of traces"),
	}
	output := command.Flags().StringP("output", "o", defaultProfile, "write to this `file`; - is standard output")
	force := command.Flags().Bool("force", false, "overwrite the file if it exists")
	address := command.Flags().String("http", "", "serve pprof's web interface at this `address`, such as :8080; on loopback unless it has a host")
	command.MarkFlagsMutuallyExclusive("http", "output")
	kind, at := &choice{}, &moment{text: "peak"}
	for _, k := range trace.Kinds() {
		kind.allowed = append(kind.allowed, k.String())
	}
	command.Flags().Var(kind, "kind", "only this `kind` of memory: "+strings.Join(kind.allowed, ", "))
	command.Flags().Var(at, "at", "the time of the inuse samples; a duration counts from the start of each trace")
	analysis := addAnalysisFlags(command)

	command.RunE = action(exitError, func(paths []string) error {
		options, err := analysis.options()
		if err != nil {
			return err
		}
		options.InUseAt = at.time
		r, err := analyze(paths, options)
		if err != nil {
			return err
		}
		profile := profiles.Build(r, profiles.Options{Kind: kind.value})
		if len(profile.Sample) == 0 {
			warn("the profile is empty, as no traced call took such memory; without probes there are no calls, and `mrtrace report` has the totals")
		}
		if command.Flags().Changed("http") {
			repeatWarnings(r)
			listener, err := pprofweb.Listen(*address)
			if err != nil {
				return fmt.Errorf("can't serve at %q: %w; choose another with --http, where :0 takes any free port", *address, err)
			}
			return pprofweb.Serve(listener, profile, func() { say(fmt.Sprintf("serving http://%s/ until Ctrl-C", listener.Addr())) })
		}
		path, err := writeOutput(*output, defaultProfile, *force, paths, profile.Write)
		if err != nil {
			return err
		}
		repeatWarnings(r)
		if len(profile.Sample) > 0 && path != "-" {
			say(fmt.Sprintf("wrote %s. Next: go tool pprof -top %[1]s", path))
		}
		return nil
	})
	return command
}

// moment is the --at flag.
type moment struct {
	text string
	time time.Duration
}

func (m *moment) String() string { return m.text }
func (m *moment) Type() string   { return "peak|end|DURATION" }

func (m *moment) Set(text string) error {
	switch m.text = text; text {
	case "peak":
		m.time = analyzer.AtPeak
	case "end":
		m.time = analyzer.AtEnd
	default:
		at, err := time.ParseDuration(text)
		if err != nil || at < 0 {
			return errors.New("give peak, end, or a duration such as 90s")
		}
		m.time = max(at, time.Nanosecond) // 0 means the peak
	}
	return nil
}
