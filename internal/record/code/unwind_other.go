//go:build !amd64 && !arm64

package code

// unwindCache is empty, as stacks are unwound only on x86-64 and arm64.
type unwindCache struct{}
