//go:build !amd64

package code

// unwindCache is empty, as stacks are unwound only on x86-64.
type unwindCache struct{}
