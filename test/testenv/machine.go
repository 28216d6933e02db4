package testenv

import (
	"path/filepath"
	"runtime"
	"testing"
)

func byArchitecture(amd64, arm64 string) string {
	if runtime.GOARCH == "arm64" {
		return arm64
	}
	return amd64
}

var (
	// Machine is the architecture, as the kernel and compilers name it.
	Machine = byArchitecture("x86_64", "aarch64")
	// Libraries is Debian's folder of them.
	Libraries = "/usr/lib/" + Machine + "-linux-gnu"
	// Loader is the file name of glibc's.
	Loader = byArchitecture("ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1")
	// CUDAHeaders is their folder in a toolkit.
	CUDAHeaders = "targets/" + byArchitecture("x86_64", "sbsa") + "-linux/include"
)

// OldestSysroot is the name of the environment with glibc 2.17.
const OldestSysroot = "sysroot-" + runtime.GOARCH

// Sysroot returns the folder with the glibc of an environment.
func Sysroot(t testing.TB, environment string) string {
	t.Helper()
	return filepath.Join(Conda(t, environment), Machine+"-conda-linux-gnu", "sysroot")
}
