TARGET := wasm32-wasip1
CARGO := cargo
LIBRARY := $(wildcard $(shell rustc --print target-libdir --target $(TARGET) 2>/dev/null))

# Without that target, Debian's packages will do, offline.
ifeq ($(LIBRARY),)
LIBRARY := $(lastword $(wildcard /usr/lib/rustlib/wasm32-wasi /usr/lib/rustlib/wasm32-wasip1))
TARGET := $(notdir $(LIBRARY))
CARGO := RUSTC=/usr/bin/rustc /usr/bin/cargo --offline \
	--config 'source.crates-io.replace-with="debian"' \
	--config 'source.debian.directory="/usr/share/cargo/registry"'
endif

# A stack of 64 KiB, not 1 MiB, makes runs quicker. Raise it for deep recursion or large arrays.
export RUSTFLAGS := -C link-arg=-zstack-size=65536

@name@.wasm: Cargo.toml $(wildcard src/*.rs) | toolchain
	$(CARGO) build --release --target $(TARGET) --target-dir target
	cp target/$(TARGET)/release/function.wasm $@

.PHONY: toolchain
toolchain:
	@test -n "$(LIBRARY)" || { echo "@install@"; exit 1; }
