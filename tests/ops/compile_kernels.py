"""Compiles the kernel launches listed as JSON on stdin, with no GPU; prints each one's PTX as JSON."""

import json
import sys
from importlib import import_module

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    compiled = []
    for module, name, signature, constants, options, _ in json.load(sys.stdin):
        source = ASTSource(getattr(import_module(module), name), signature, constexprs=constants)
        result = triton.compile(source, target=target, options=options)
        compiled.append({"name": name, "ptx": result.asm["ptx"], "cubin_bytes": len(result.asm["cubin"])})
    json.dump(compiled, sys.stdout)
