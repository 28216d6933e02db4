//go:build amd64 || arm64

package code

import "github.com/mrtrace/mrtrace/internal/symbolize/unwind"

// unwindCache has a module's table, once a stack has led through it.
type unwindCache struct{ table *unwind.Table }

// UnwindTable is Find for an unwinder: it is an unwind.Code.
func (space Space) UnwindTable(address uint64) (*unwind.Table, uint64) {
	m, inModule := space.Find(address)
	if m == nil {
		return nil, 0
	}
	if m.unwind.table == nil {
		m.unwind.table = unwind.NewTable(m.ELF)
	}
	return m.unwind.table, inModule
}
