ZIG ?= $(if $(shell command -v zig),zig,python3 -m ziglang)

@name@.wasm: $(wildcard *.c *.h) | toolchain
	$(ZIG) cc --target=wasm32-wasi -Os -s -Wall -Wl,-z,stack-size=65536 -o $@ $(wildcard *.c)

.PHONY: toolchain
toolchain:
	@$(ZIG) version >/dev/null 2>&1 || { echo "@install@"; exit 1; }
