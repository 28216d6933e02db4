//go:build linux && !amd64 && !arm64

package preload

// library is empty where none is built.
var library []byte
