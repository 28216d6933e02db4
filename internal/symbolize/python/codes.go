package python

import (
	"encoding/binary"
	"slices"
	"strings"
	"unique"
	"unsafe"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// These mirror bpf/cpython.h. A test compares the two.

const (
	flagEndsCall  = 1
	flagDescribed = 2
	flagCut       = 4
)

type pythonFrame struct {
	code   uint64
	offset uint32
	flags  uint32
}

type pythonCode struct {
	firstLine            uint32
	tableSize            uint32
	nameSize, fileSize   uint16
	nameWidth, fileWidth uint8
	version              uint16
}

const (
	wordSize = 8
	// FrameWords is how many words each frame has in the result of [Codes.Learn].
	FrameWords = 2
	codeWords  = 2
	// maxCodeBytes bounds what is kept for a program that compiles new code without end.
	maxCodeBytes = 16 << 20
	// bytesOfEntry is about what a code object costs beside its texts.
	bytesOfEntry = 128
)

// code is a code object. The ranks of a job have the same ones, and share them.
type code struct {
	name, file string
	lines      lineTable
}

// Codes has the code objects that one process has described. The zero value is empty.
type Codes struct {
	byIdentity map[uint64]unique.Handle[code]
	bytes      int
}

// Stack is a thread's Python frames.
type Stack struct {
	// Calls has the frames of each native call of the evaluator. Both are innermost first.
	Calls [][]trace.Line
	// IsCut says that there are more.
	IsCut bool
}

// Learn keeps the descriptions among a stack's words, and removes them in place. What is left is equal for equal
// stacks. Knows says that all their code objects have been described. If not, ask the process to start again.
func (c *Codes) Learn(words []uint64) (frames []uint64, knows bool) {
	if c.byIdentity == nil || c.bytes > maxCodeBytes {
		*c = Codes{byIdentity: map[uint64]unique.Handle[code]{}}
	}
	frames = words[:0]
	knows = true
	for len(words) >= FrameWords {
		frame := *(*pythonFrame)(unsafe.Pointer(&words[0]))
		words = words[FrameWords:]
		if frame.flags&flagDescribed != 0 {
			described, size := parseCode(words)
			if size == 0 {
				break
			}
			c.byIdentity[frame.code] = unique.Make(described)
			c.bytes += bytesOfEntry + size*wordSize
			words = words[size:]
			frame.flags &^= flagDescribed
		}
		if _, isKnown := c.byIdentity[frame.code]; !isKnown && frame.code != 0 {
			knows = false
		}
		frames = append(frames, (*[FrameWords]uint64)(unsafe.Pointer(&frame))[:]...)
	}
	return frames, knows
}

// parseCode returns how many words a description has, or 0 if it is not whole.
func parseCode(words []uint64) (described code, size int) {
	if len(words) < codeWords {
		return code{}, 0
	}
	header := *(*pythonCode)(unsafe.Pointer(&words[0]))
	size = codeWords
	var texts [3][]byte
	for i, length := range []int{int(header.nameSize), int(header.fileSize), int(header.tableSize)} {
		end := size + (length+wordSize-1)/wordSize
		if end > len(words) {
			return code{}, 0
		}
		texts[i] = unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words[size:end]))), length)
		size = end
	}
	return code{
		name:  decodeString(texts[0], int(header.nameWidth)),
		file:  decodeString(texts[1], int(header.fileWidth)),
		lines: lineTable{version: header.version, first: int(header.firstLine), data: string(texts[2])},
	}, size
}

// decodeString takes characters of one, two or four bytes each.
func decodeString(data []byte, width int) string {
	if width != 1 && width != 2 && width != 4 {
		return ""
	}
	var text strings.Builder
	for bytes := range slices.Chunk(data, width) {
		var character [4]byte
		copy(character[:], bytes)
		text.WriteRune(rune(binary.LittleEndian.Uint32(character[:])))
	}
	return strings.TrimRight(text.String(), "\x00") // which is what could not be read
}

// Resolve names the frames that Learn has returned, up to the first that it does not know.
func (c *Codes) Resolve(frames []uint64) (stack Stack) {
	var call []trace.Line
	for ; len(frames) >= FrameWords; frames = frames[FrameWords:] {
		frame := *(*pythonFrame)(unsafe.Pointer(&frames[0]))
		handle, isKnown := c.byIdentity[frame.code]
		if frame.flags&flagCut != 0 || frame.code != 0 && !isKnown {
			stack.IsCut = true
			break
		}
		if frame.code != 0 {
			known := handle.Value()
			line := uint32(max(known.lines.lineAt(int(frame.offset)), 0))
			call = append(call, trace.Line{Function: known.name, File: known.file, Number: line})
		}
		if frame.flags&flagEndsCall != 0 {
			stack.Calls = append(stack.Calls, call)
			call = nil
		}
	}
	if len(call) > 0 {
		stack.Calls = append(stack.Calls, call)
	}
	return stack
}
