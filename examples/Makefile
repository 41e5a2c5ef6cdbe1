# Builds the example modules, the demo's copy of the checkout and the tests' Rust guests.
#
#   make                    after `rustup target add wasm32-wasip1`
#   make TOOLCHAIN=debian   offline, after `apt install rustc cargo lld libstd-rust-dev-wasm32 \
#                           librust-serde-json-dev`

ifeq ($(TOOLCHAIN),debian)
CRATES := /usr/share/cargo/registry
TARGET := $(notdir $(lastword $(wildcard /usr/lib/rustlib/wasm32-wasi /usr/lib/rustlib/wasm32-wasip1)))
CARGO := RUSTC=/usr/bin/rustc /usr/bin/cargo --offline \
	--config 'source.crates-io.replace-with="debian"' --config 'source.debian.directory="$(CRATES)"'
else
CRATES := $(or $(CARGO_HOME),$(HOME)/.cargo)/registry/src
TARGET := wasm32-wasip1
CARGO := cargo
endif

# Panic messages name source files, and those names should not depend on who built the module.
RUSTFLAGS := --remap-path-prefix=$(CRATES)=crates
# The sandbox keeps the first 256 KiB of memory warm between runs. Rust's default stack of 1 MiB
# would push the heap beyond them, and make a checkout take half as long again.
RUSTFLAGS += -C link-arg=-zstack-size=65536
export RUSTFLAGS
export CARGO_TARGET_DIR := $(CURDIR)/target

MODULES := checkout/checkout.wasm tier-price/tier-price.wasm ../tests/support/add_to_cart/add-to-cart.wasm \
	../tests/support/guests_rust/puppet.wasm ../tests/support/histories/ledger/ledger.wasm
DEMO := ../greenroom/cli/loadtest

.PHONY: all $(MODULES)

all: $(MODULES)
	cp checkout/checkout.wasm $(DEMO)/checkout.wasm
	cp checkout/function.toml $(DEMO)/checkout.toml

$(MODULES):
	cd $(@D) && $(CARGO) build --release --target $(TARGET)
	install -m 644 target/$(TARGET)/release/$(@F) $@
