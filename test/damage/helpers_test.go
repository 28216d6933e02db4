package damage

import (
	"runtime/debug"
	"slices"
)

// must is for what the tests set up themselves, where an error is a fault of the test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func hasRaceDetector() bool {
	built, _ := debug.ReadBuildInfo()
	return slices.Contains(built.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
