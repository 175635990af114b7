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
        # As in a launch on fresh tensors. Alignment changes which thread holds a lane, and what is vectorised.
        aligned = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(signature.values()) if "*" in kind}
        source = ASTSource(getattr(import_module(module), name), signature, constexprs=constants, attrs=aligned)
        result = triton.compile(source, target=target, options=options)
        sizes = {"cubin_bytes": len(result.asm["cubin"]), "shared_bytes": result.metadata.shared}
        compiled.append({"name": name, "ptx": result.asm["ptx"], **sizes})
    json.dump(compiled, sys.stdout)
