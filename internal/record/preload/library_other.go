//go:build linux && !amd64

package preload

// library is empty where none is built.
var library []byte
