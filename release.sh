#!/bin/sh
# Builds the release archives and their checksums into the directory $1 (default: dist),
# for each OS/ARCH that follows (default: all).
# The version is the one that Go stamps: the commit's tag, or else its timestamp and hash.
set -eu
mkdir -p "${1:-dist}"
output_directory=$(cd "${1:-dist}" && pwd)
[ $# -eq 0 ] || shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
cd "$(dirname "$0")"
rm -f "$output_directory"/flotilla_*.tar.gz "$output_directory"/flotilla_*.zip
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT

for target; do
	os=${target%/*}
	arch=${target#*/}
	staging_directory=$temp_directory/$os-$arch
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -buildvcs=true -trimpath -ldflags='-s -w' \
		-o "$staging_directory/" ./cmd/flotilla
	binary=$(echo "$staging_directory"/flotilla*)
	archive_name=flotilla_$(go version -m "$binary" | awk '$1 == "mod" { print $3 }')_${os}_$arch
	cp -R LICENSE README.md CHANGELOG.md docs "$staging_directory"
	# The libraries' licences must be distributed with the binary.
	GOOS=$os go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/flotilla |
		sort -u |
		while read -r module module_directory; do
			printf '\n===== %s\n\n' "$module"
			find "$module_directory" -maxdepth 1 -type f \
				\( -iname 'licen[cs]e*' -o -iname 'unlicense*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
		done >"$staging_directory/THIRD-PARTY-LICENSES"
	case $os in
	windows) (cd "$staging_directory" && zip -qr "$output_directory/$archive_name.zip" -- *) ;;
	*) (cd "$staging_directory" && tar -czf "$output_directory/$archive_name.tar.gz" -- *) ;;
	esac
done
cd "$output_directory"
sha256sum flotilla_* | tee SHA256SUMS
