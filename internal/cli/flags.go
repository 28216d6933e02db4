package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("choose one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

// failOn is the --fail-on flag.
type failOn struct{ choice }

func addFailOn(command *cobra.Command) *failOn {
	f := &failOn{choice{allowed: []string{string(analyzer.Leak), string(analyzer.Hazard), string(analyzer.Undecided)}}}
	command.Flags().Var(f, "fail-on", "exit with 3 at this verdict or a graver one")
	return f
}

func (f *failOn) check(r *analyzer.Report) error {
	if f.value != "" && r != nil && r.Verdict.AtLeast(analyzer.Verdict(f.value)) {
		return &exit{code: exitVerdict}
	}
	return nil
}

// size is a flag that takes a number of bytes.
type size struct {
	bytes       int64
	least, most int64
}

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if s.bytes == 0 {
		return ""
	}
	return strings.ReplaceAll(units.Bytes(s.bytes), " ", "")
}

func (s *size) Set(text string) (err error) {
	if s.bytes, err = units.ParseBytes(text); err != nil {
		return err
	} else if s.bytes < s.least {
		return errors.New("the least is " + units.Bytes(s.least))
	} else if s.most > 0 && s.bytes > s.most {
		return errors.New("the most is " + units.Bytes(s.most))
	}
	return nil
}

// offset is a flag that takes a time in a trace.
type offset time.Duration

func (o *offset) Type() string { return "duration" }

func (o *offset) String() string {
	if *o == 0 {
		return ""
	}
	return time.Duration(*o).String()
}

func (o *offset) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("give a duration such as 90s or 5m")
	}
	*o = offset(d)
	return nil
}

func needs(what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("give " + what)
		}
		return nil
	}
}
