//go:build !linux

package symbols

import "os"

func openPlain(path string) (*os.File, error) {
	if err := checkPlain(os.Stat(path)); err != nil {
		return nil, err
	}
	return os.Open(path)
}
