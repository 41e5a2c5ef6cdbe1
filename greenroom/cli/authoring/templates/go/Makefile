# Stripped, since Go's runtime alone takes much of the 4 MiB that a module may have.
@name@.wasm: go.mod $(wildcard *.go) | toolchain
	GOOS=wasip1 GOARCH=wasm go build -trimpath -buildvcs=false -ldflags="-s -w" -o $@ .

.PHONY: toolchain
toolchain:
	@go tool dist list 2>/dev/null | grep -q wasip1 || { echo "@install@"; exit 1; }
