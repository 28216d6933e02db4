//go:build !amd64 && !arm64

package code

func slotCalledAt(*Module, uint64) uint64 { return 0 }
