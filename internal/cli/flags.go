package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/units"
)

// The types in this file are values of flags, as in pflag.Value. Help shows what Type returns,
// and shows no default where String is empty.

// choice takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }
func (c *choice) String() string { return c.value }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("choose one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

// size takes a number of bytes, such as 32M.
type size struct {
	bytes int64
	least int64
	most  int64 // 0 if there is no limit
}

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if s.bytes == 0 {
		return ""
	}
	return strings.ReplaceAll(units.Bytes(s.bytes), " ", "")
}

func (s *size) Set(text string) error {
	bytes, err := units.ParseBytes(text)
	switch {
	case err != nil:
		return err
	case bytes < s.least:
		return errors.New("the least is " + units.Bytes(s.least))
	case s.most > 0 && bytes > s.most:
		return errors.New("the most is " + units.Bytes(s.most))
	}
	s.bytes = bytes
	return nil
}

// offset takes a duration that is not negative. A bare number is seconds.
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
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return errors.New("give a duration such as 90s or 5m")
	}
	*o = offset(duration)
	return nil
}
