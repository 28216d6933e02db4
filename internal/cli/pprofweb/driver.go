package pprofweb

import (
	"flag"
	"io"
	"time"

	"github.com/google/pprof/driver"
	"github.com/google/pprof/profile"
)

// pprof's driver is made to be a program. The types in this file stand in for its input, its
// symbolizer, its terminal and its command line.

// fetcher gives the same profile, whatever is asked for.
type fetcher struct{ profile *profile.Profile }

func (f fetcher) Fetch(string, time.Duration, time.Duration) (*profile.Profile, string, error) {
	return f.profile, "", nil
}

// noSymbols leaves the profile's own as they are.
type noSymbols struct{}

func (noSymbols) Symbolize(string, driver.MappingSources, *profile.Profile) error { return nil }

// quietUI prints nothing, and opens no browser.
type quietUI struct{}

func (quietUI) ReadLine(string) (string, error)     { return "", io.EOF }
func (quietUI) Print(...any)                        {}
func (quietUI) PrintErr(...any)                     {}
func (quietUI) IsTerminal() bool                    { return false }
func (quietUI) WantBrowser() bool                   { return false }
func (quietUI) SetAutoComplete(func(string) string) {}

// fixedFlags gives pprof a fixed command line.
type fixedFlags struct{ *flag.FlagSet }

func newFixedFlags() fixedFlags { return fixedFlags{flag.NewFlagSet("pprof", flag.ContinueOnError)} }

func (f fixedFlags) StringList(name, value, usage string) *[]*string {
	return &[]*string{f.String(name, value, usage)}
}

func (fixedFlags) ExtraUsage() string   { return "" }
func (fixedFlags) AddExtraUsage(string) {}

func (f fixedFlags) Parse(func()) []string {
	// The address only selects the web interface. Serve has the real listener.
	args := []string{"-http=localhost:1", "-no_browser", "-symbolize=none", "mrtrace"}
	if err := f.FlagSet.Parse(args); err != nil {
		panic(err) // pprof has dropped one of the flags
	}
	return f.Args()
}
