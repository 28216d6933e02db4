# Shared by the lab's scripts. Sourced, not run.

lab=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${MRTRACE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mrtrace}
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Architectures have Debian's names here, which are Go's too.
case $(uname -m) in
aarch64) host_arch=arm64 ;;
*) host_arch=amd64 ;;
esac

# Prints the kernel's and the compiler's name for an architecture.
machine_of() {
	if [ "$1" = arm64 ]; then echo aarch64; else echo x86_64; fi
}

# Prints the architecture of a kernel such as 6.12-arm64-16k. One without a suffix is for this machine's.
arch_of() {
	if [[ $1 == *-arm64* ]]; then echo arm64; else echo "$host_arch"; fi
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Prints the Debian mirror: DEBIAN_MIRROR, else this machine's own, else
# (on Ubuntu) the one that debootstrap would use.
debian_mirror() {
	local mirror=${DEBIAN_MIRROR:-}
	# shellcheck disable=SC2016 # apt expands it
	[ -n "$mirror" ] || mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | grep -m1 '^http' || true)
	[ -n "$mirror" ] || mirror=$(sed -n 's/^DEF_MIRROR="\(.*\)"$/\1/p' "$(command -v debootstrap)")
	[ -n "$mirror" ] || die "no Debian mirror is known; set DEBIAN_MIRROR"
	echo "${mirror%/}"
}

# use_debian_suites DIR ARCH SUITE... points apt_options at those suites, with all
# apt's state in DIR, so that the machine's own sources stay as they are.
use_debian_suites() {
	local dir=$1 arch=$2 mirror suite
	shift 2
	mirror=$(debian_mirror)
	mkdir -p "$dir/lists/partial" "$dir/cache/archives/partial"
	for suite; do
		local url=$mirror
		[[ $suite != *-security ]] || url=${DEBIAN_SECURITY_MIRROR:-$mirror-security}
		echo "deb [arch=$arch signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $url $suite main"
	done >"$dir/sources.list"
	apt_options=(-qq -o "Dir::Etc::SourceList=$dir/sources.list" -o Dir::Etc::SourceParts=/dev/null
		-o "Dir::State::Lists=$dir/lists" -o "Dir::Cache=$dir/cache" -o Dir::State::status=/dev/null
		-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o Debug::NoLocking=1
		-o Acquire::Languages=none -o Acquire::Retries=3 -o "APT::Sandbox::User=$(id -un)")
	apt-get "${apt_options[@]}" update
}

# unpack_behind META PATTERN DIR unpacks into DIR the package that the
# meta-package depends on and whose name matches. Versions move; META doesn't.
unpack_behind() {
	local package
	package=$(apt-cache "${apt_options[@]}" depends "$1" | sed -n 's/^ *Depends: //p' | grep -m1 -- "$2") ||
		die "the mirror has no $1; if its suite has been archived, set DEBIAN_MIRROR"
	mkdir -p "$3"
	(cd "$3" && apt-get "${apt_options[@]}" download "$package" && dpkg -x "$package"_*.deb . && rm "$package"_*.deb)
}

# unpack_debian DIR ARCH PACKAGE... unpacks Debian 13's packages, with all that they depend on. No script of theirs runs.
unpack_debian() {
	local root=$1 arch=$2 package
	shift 2
	use_debian_suites "$root/apt" "$arch" trixie
	apt-get "${apt_options[@]}" install --download-only --no-install-recommends "$@"
	for package in "$root"/apt/cache/archives/*.deb; do dpkg -x "$package" "$root"; done
	rm -r "$root/apt"
}
