package rules

import (
	"fmt"
	"strconv"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Linux's numbers, whatever machine reads the trace, and CUDA's.
const (
	errPermission       = 1
	errNoMemory         = 12
	errFault            = 14
	errTooManyFiles     = 24
	cudaOutOfMemory     = 2
	cudaHasShutDown     = 4
	cudaOperatingSystem = 304
)

var errnoNames = map[int32]string{
	0: "unknown", 1: "EPERM", 2: "ENOENT", 5: "EIO", 9: "EBADF", 11: "EAGAIN", 12: "ENOMEM", 13: "EACCES",
	14: "EFAULT", 16: "EBUSY", 19: "ENODEV", 22: "EINVAL", 24: "EMFILE", 28: "ENOSPC", 38: "ENOSYS",
	93: "EPROTONOSUPPORT", 95: "EOPNOTSUPP", 121: "EREMOTEIO",
}

var cudaErrorNames = map[int32]string{
	1:   "CUDA_ERROR_INVALID_VALUE",
	2:   "CUDA_ERROR_OUT_OF_MEMORY",
	3:   "CUDA_ERROR_NOT_INITIALIZED",
	4:   "CUDA_ERROR_DEINITIALIZED",
	201: "CUDA_ERROR_INVALID_CONTEXT",
	208: "CUDA_ERROR_ALREADY_MAPPED",
	400: "CUDA_ERROR_INVALID_HANDLE",
	712: "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
	713: "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
	801: "CUDA_ERROR_NOT_SUPPORTED",
}

func usesErrno(kind trace.Kind) bool {
	api := kind.Info().API
	return api == trace.APIHost || api == trace.APIVerbs || api == trace.APIGDRCopy
}

func usesCUDAStatus(kind trace.Kind) bool { return kind.Info().API == trace.APICUDA }

// ErrorName returns the name of the error with which a call for some kind of memory failed.
func ErrorName(kind trace.Kind, code int32) string {
	var names map[int32]string
	switch {
	case usesErrno(kind):
		names = errnoNames
	case usesCUDAStatus(kind):
		names = cudaErrorNames
	}
	if name, isKnown := names[code]; isKnown {
		return name
	}
	return "error " + strconv.Itoa(int(code))
}

// observeFailure starts the observation of either rule about failed calls.
func observeFailure(rule string, f sites.Failure, a *sites.Account, hasExited bool) Observation {
	function := "a function"
	if len(f.Stack.Frames) > 0 {
		function = f.Stack.Function()
	}
	o := Observation{
		Rule:    rule,
		Verdict: verdict.Hazard,
		Evidence: fmt.Sprintf("%s of %s failed with %s.",
			units.Count(f.Count, "call"), function, ErrorName(a.Kind, f.Error)),
		Unattributed: trace.Amount{Count: f.Count, Bytes: f.Bytes},
		Failed:       &FailedCalls{Stack: f.Stack, Device: f.Device},
	}
	open := f.Count - f.Retried
	switch {
	case f.IsTest:
		o.Verdict = verdict.Benign
		o.Evidence += " Its arguments only test what the adapter supports."
	case open <= 0:
		o.Verdict = verdict.Benign
		o.Evidence += " Each was tried again with success."
	case open == 1 && !hasExited && a.End-f.Time < ledger.Grace:
		o.Verdict = verdict.Undecided
		o.Evidence += " The trace ends too soon to tell if it was tried again."
	case a.Coverage.Lost > 0 && openFailures(a.Failures) <= a.Coverage.Lost:
		o.Verdict = verdict.Undecided
		o.Evidence += " A second try may be among the calls that were lost."
	}
	return o
}

// openFailures counts the calls that failed and were not seen to be tried again with success.
func openFailures(failures []sites.Failure) (count int64) {
	for _, f := range failures {
		if !f.IsTest {
			count += f.Count - f.Retried
		}
	}
	return count
}
