package middleware

import (
	"io/fs"
	"slices"
)

// Hardware is an adapter or a GPU whose memory is acquired by calls that have no probes.
type Hardware struct {
	// Name is what traces and the JSON report call it. It never changes once released.
	Name string
	// Title says what goes unwatched, and fits into a sentence.
	Title string
	// IsNetwork says that its memory is registered for RDMA.
	IsNetwork bool

	// modules are prefixes of the names of the libraries that drive it.
	modules []string
	// devices are patterns of paths, one of which exists where it can be used.
	// MPI and libfabric are built with these libraries for any machine, so loading one says nothing alone.
	devices []string
}

var hardware = []Hardware{
	{
		Name:      "slingshot",
		Title:     "Slingshot registrations",
		IsNetwork: true,
		modules:   []string{"libcxi."},
		devices:   []string{"dev/cxi[0-9]*"},
	},
	{
		Name:      "omni-path",
		Title:     "Omni-Path registrations",
		IsNetwork: true,
		modules:   []string{"libpsm2.", "libopx-fi.", "libfabric."}, // which can have the opx provider built in
		devices:   []string{"dev/hfi1", "dev/hfi1_[0-9]*"},
	},
	{
		// Without the rendezvous module, PSM3 registers through libibverbs.
		Name:      "psm3",
		Title:     "PSM3 registrations",
		IsNetwork: true,
		modules:   []string{"libpsm3-fi.", "libfabric."},
		devices:   []string{"dev/rv"},
	},
	{
		Name:    "amd-gpu",
		Title:   "AMD GPU memory",
		modules: []string{"libhsa-runtime64"},
		devices: []string{"dev/kfd"},
	},
	{
		// Every maker's GPU has a file in /dev/dri.
		Name:    "intel-gpu",
		Title:   "Intel GPU memory",
		modules: []string{"libze_loader", "libze_intel_gpu", "libigdrcl"},
		devices: []string{"sys/bus/pci/drivers/i915/*:*", "sys/bus/pci/drivers/xe/*:*"},
	},
}

// HardwareIn returns the hardware that has a device in a process's file system.
func HardwareIn(root fs.FS) (present []Hardware) {
	exists := func(pattern string) bool {
		paths, _ := fs.Glob(root, pattern)
		return len(paths) > 0
	}
	for _, h := range hardware {
		if slices.ContainsFunc(h.devices, exists) {
			present = append(present, h)
		}
	}
	return present
}

// IsDrivenBy reports whether a file name is that of one of the hardware's libraries.
func (h Hardware) IsDrivenBy(module string) bool { return hasAnyPrefix(module, h.modules) }

// HardwareNamed returns the row with a Name. A name from a newer mrtrace is its own Title.
func HardwareNamed(name string) Hardware {
	for _, h := range hardware {
		if h.Name == name {
			return h
		}
	}
	return Hardware{Name: name, Title: name}
}
