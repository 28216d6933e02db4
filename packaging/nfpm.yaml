# packaging/build runs nfpm in a folder that has the files under usr/.
name: mrtrace
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: devel
priority: optional
maintainer: The mrtrace authors
license: MIT
description: |-
  Find the line that leaks RDMA, CUDA or host memory in an MPI job
  mrtrace watches a running job with eBPF, with no rebuild and no restart,
  tells a leak from a pool or a cache, and says what to change.
contents:
  - { src: usr/bin/mrtrace, dst: /usr/bin/mrtrace }
  - { src: usr/share/man/man1/*, dst: /usr/share/man/man1/ }
  - { src: usr/share/bash-completion/completions/mrtrace, dst: /usr/share/bash-completion/completions/mrtrace }
  - { src: usr/share/fish/vendor_completions.d/mrtrace.fish, dst: /usr/share/fish/vendor_completions.d/mrtrace.fish }
  - { src: usr/share/zsh/site-functions/_mrtrace, dst: /usr/share/zsh/vendor-completions/_mrtrace, packager: deb }
  - { src: usr/share/zsh/site-functions/_mrtrace, dst: /usr/share/zsh/site-functions/_mrtrace, packager: rpm }
  - { src: usr/share/mrtrace, dst: /usr/share/mrtrace, type: tree }
  - { src: usr/share/doc/mrtrace, dst: /usr/share/doc/mrtrace, type: tree }
rpm:
  buildhost: localhost
