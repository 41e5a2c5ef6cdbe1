@name@.wasm: $(wildcard *.ts) node_modules
	npx asc main.ts --config node_modules/@assemblyscript/wasi-shim/asconfig.json \
		--transform json-as --optimize --outFile $@

node_modules: package.json | toolchain
	npm install --no-audit --no-fund
	@touch $@

.PHONY: toolchain
toolchain:
	@command -v npm >/dev/null || { echo "@install@"; exit 1; }
