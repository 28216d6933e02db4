package preload

import _ "embed"

// library is the shared object that is built from the C in preload/.
//
//go:embed library_linux_amd64.so
var library []byte
