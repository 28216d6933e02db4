package middleware

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestHardwareNeedsItsLibraryAndItsDevice(t *testing.T) {
	for _, c := range []struct {
		device, module string
		want           []string
	}{
		{"dev/cxi3", "libcxi.so.1.5.0", []string{"slingshot"}},
		{"dev/hfi1_0", "libpsm2.so.2.2", []string{"omni-path"}},
		{"dev/hfi1_0", "libfabric.so.1.32.0", []string{"omni-path"}},
		{"dev/rv", "libpsm3-fi.so", []string{"psm3"}},
		{"dev/kfd", "libhsa-runtime64.so", []string{"amd-gpu"}},
		{"sys/bus/pci/drivers/xe/0000:03:00.0", "libze_loader.so.1", []string{"intel-gpu"}},

		{"dev/null", "libpsm2.so.2.2", nil},
		{"dev/infiniband/uverbs0", "libfabric.so.1.32.0", nil},
		{"dev/dri/renderD128", "libze_loader.so.1", nil},
		{"sys/bus/pci/drivers/i915/bind", "libze_loader.so.1", nil},
		{"dev/cxi0", "libc.so.6", nil},
	} {
		var got []string
		for _, h := range HardwareIn(fstest.MapFS{c.device: {}}) {
			if h.IsDrivenBy(c.module) {
				got = append(got, h.Name)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s with %s: got %q, want %q", c.module, c.device, got, c.want)
		}
	}
}
