package preload

import _ "embed"

//go:embed library_linux_arm64.so
var library []byte
