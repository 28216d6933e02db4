//go:build !(linux && arm64)

package cpu

import "math"

const dataMask = math.MaxUint64

// CodeMask has the bits that the address of code can have.
const CodeMask uint64 = math.MaxUint64
