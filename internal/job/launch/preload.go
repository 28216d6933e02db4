package launch

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
)

const preloadPrefix = "LD_PRELOAD="

// request is what mrtrace sends a launcher that is ready.
type request struct {
	Library string // to preload, which the launcher answers with a Failure; "" starts the job
}

// Preload has the job's first program load mrtrace's library, unless the loader could then complain or the program
// fail. In that case the job will run without it, and the error says why. Call it before Start.
func (j *Job) Preload(library string) error {
	var reply Failure
	sendErr := json.NewEncoder(j.socket).Encode(request{Library: library})
	if sendErr != nil || j.replies.Decode(&reply) != nil {
		return errors.New("the launcher has ended")
	}
	if reply.Message != "" {
		return errors.New(reply.Message)
	}
	return nil
}

// withLibrary returns the environment for a program, with the library if that is safe. The entry is an extra one at
// the end: the loader heeds the last, and the library then takes it out and leaves the user's own as it was.
func withLibrary(environment []string, library, program string) []string {
	if library == "" || checkPreload(library, program, environment) != nil {
		return environment
	}
	entry := preloadPrefix + library
	if theirs := preloadList(environment); theirs != "" {
		entry += ":" + theirs
	}
	return append(slices.Clip(environment), entry)
}

// preloadList returns the libraries that the loader would preload.
func preloadList(environment []string) string {
	for _, entry := range slices.Backward(environment) {
		if list, found := strings.CutPrefix(entry, preloadPrefix); found {
			return list
		}
	}
	return ""
}
