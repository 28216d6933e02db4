package main

import (
	"cmp"
	"strings"
	"time"
)

// answer is what a report on a case should say.
type answer int

const (
	leak      answer = iota // a leak, at the case's markers if it has any
	hazard                  // a hazard, at the case's markers
	healthy                 // ok
	doubt                   // anything but ok, for the reason that the case's advice gives
	unwatched               // merged with a trace that has no probes, regions are still said to be unwatched
)

// fieldCase is a job, and its label.
type fieldCase struct {
	name string
	// command is split at its spaces. ./NAME is a target of fixtures/field/Makefile, ${NAME} is the
	// prefix of an environment of lab/fetch-conda, and ${seconds} is the job's length.
	command string
	// environment has settings for both mrtrace and the job. It is split and expanded as command is.
	environment string
	// seconds is the job's length, if not defaultSeconds.
	seconds int
	// isBusy says that the job keeps a core busy, so that fewer others run beside it.
	isBusy bool
	// needsRDMA has the job run in a guest with Soft-RoCE.
	needsRDMA bool
	// hasCapabilities gives mrtrace file capabilities where it runs as nobody.
	hasCapabilities bool

	want answer
	// marker is the name in the comments that mark the leak's lines. Without one, no line is expected.
	marker string
	// advice is a regexp for what the report has to say. A case with no marker is right only with it.
	advice string
	// reportLimit is the most CPU time that the report may take, or 0 for any.
	reportLimit time.Duration

	// hasTwin adds a healthy case, whose command has "healthy" in place of "faulty".
	hasTwin bool
	// twinEnvironment is added to that case's environment.
	twinEnvironment string
}

const (
	defaultSeconds = 20
	// attachSeconds makes up for the part of a job that comes before the attach.
	attachSeconds = 5
	// guestAttachSeconds is the same where mrtrace starts on an emulated CPU.
	guestAttachSeconds = 25
)

// allCases returns the table's cases, each followed by its twin.
func allCases() []fieldCase {
	var cases []fieldCase
	for _, c := range table {
		cases = append(cases, c)
		if c.hasTwin {
			cases = append(cases, c.twin())
		}
	}
	return cases
}

func (c fieldCase) twin() fieldCase {
	return fieldCase{
		name:        c.name + "-twin",
		command:     strings.Replace(c.command, " faulty", " healthy", 1),
		environment: c.environment + " " + c.twinEnvironment,
		seconds:     c.seconds,
		isBusy:      c.isBusy,
		needsRDMA:   c.needsRDMA,
		want:        healthy,
	}
}

// secondsIn returns the job's length when it is traced in that way.
func (c fieldCase) secondsIn(how way) int {
	seconds := cmp.Or(c.seconds, defaultSeconds)
	switch {
	case how != attached:
		return seconds
	case inGuest:
		return seconds + guestAttachSeconds
	}
	return seconds + attachSeconds
}
