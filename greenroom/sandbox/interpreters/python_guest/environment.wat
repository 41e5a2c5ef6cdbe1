;; The build passes no environment on, so this native library sets it before CPython starts.
;; `build_python.py` gives the reasons for these values.
(module
  (@dylink.0 (mem-info (memory 64 0)) (needed "libc.so"))
  (import "env" "memory" (memory 0))
  (import "env" "__memory_base" (global $base i32))
  (import "env" "putenv" (func $putenv (param i32) (result i32)))
  (data (global.get $base) "PYTHONHASHSEED=0\00" "PYTHONPATH=/0/library.zip\00")
  (func (export "__wasm_call_ctors")
    (drop (call $putenv (global.get $base)))
    (drop (call $putenv (i32.add (global.get $base) (i32.const 17))))))
