"""Lets `torch.compile` and `torch.export` treat a public function as one operator, without looking inside."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from gpuseg._core.arguments import SCHEMA, Packed, pack, unpack

P = ParamSpec("P")
R = TypeVar("R")

TAGS = (torch.Tag.cudagraph_unsafe, torch.Tag.flexible_layout)  # every stage waits for the host, and takes any strides


def compilable(
    results: Callable[..., list[Tensor]], *, differentiable: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Define the operator `gpuseg::<package>_<function>`, and call it in place of the function while compiling.

    The function returns a tensor or, if its first argument is a list, a list of them.

    Args:
        results: takes the function's arguments by name, and returns empty tensors like its results; see `shapes`.
        differentiable: whether gradients pass through the function.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name = f"gpuseg::{function.__module__.split('.')[1]}_{function.__name__}"
        operator = _define(name, function, results)
        if differentiable:
            _define_gradient(name, function)
        first_name = next(iter(inspect.signature(function).parameters))

        def dispatch(*args: P.args, **kwargs: P.kwargs) -> Any:
            if not torch.compiler.is_compiling():  # an operator's first call would import the compiler
                return function(*args, **kwargs)
            layout, tensors, integers, reals = pack(args, kwargs)
            outputs = operator(layout, tensors if differentiable else [t.detach() for t in tensors], integers, reals)
            return outputs if isinstance(args[0] if args else kwargs[first_name], list | tuple) else outputs[0]

        # Recompilations are limited for each code object, so functions must not share one.
        dispatch.__code__ = dispatch.__code__.replace(co_name=function.__name__)
        return wraps(function)(dispatch)

    return decorate


def _define(name: str, function: Callable, results: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    def run(*packed: Any) -> list[Tensor]:
        return [_dense(output) for output in _call(function, Packed(*packed))]

    def predict(*packed: Any) -> list[Tensor]:
        args, kwargs = unpack(Packed(*packed))
        arguments = inspect.signature(function).bind(*args, **kwargs)
        arguments.apply_defaults()
        return results(**arguments.arguments)

    operator = torch.library.custom_op(name, run, mutates_args=(), schema=f"({SCHEMA}) -> Tensor[]", tags=TAGS)
    operator.register_fake(predict)
    return operator


def _define_gradient(name: str, function: Callable) -> None:
    """An operator can keep only its inputs and outputs, so the backward pass runs `function` again under autograd."""

    def run(gradients: list[Tensor], wanted: list[int], *packed: Any) -> list[Tensor]:
        call = Packed(*packed)
        autograd = torch.DispatchKey.AutogradFunctionality  # which PyTorch turns off inside an operator
        with torch._C._SetExcludeDispatchKeyGuard(autograd, False), torch.enable_grad():
            leaves = [tensor.detach().requires_grad_(at in wanted) for at, tensor in enumerate(call.tensors)]
            pairs = zip(_call(function, call._replace(tensors=leaves)), gradients, strict=True)
            reached, sources = [pair for pair in pairs if pair[0].requires_grad], [leaves[at] for at in wanted]
            if not reached:  # only inputs that take no gradient want one, such as images beside probabilities
                return [source.new_zeros(source.shape) for source in sources]
            outputs, weights = zip(*reached, strict=True)
            return list(map(_dense, torch.autograd.grad(outputs, sources, weights, materialize_grads=True)))

    def predict(gradients: list[Tensor], wanted: list[int], *packed: Any) -> list[Tensor]:
        tensors = Packed(*packed).tensors
        return [tensors[at].new_empty(tensors[at].shape) for at in wanted]

    def remember(ctx: Any, inputs: tuple, output: list[Tensor]) -> None:
        ctx.layout, tensors, *ctx.numbers = inputs
        ctx.save_for_backward(*tensors)

    def backward(ctx: Any, gradients: list[Tensor]) -> tuple:
        tensors = list(ctx.saved_tensors)
        wanted = [at for at, is_wanted in enumerate(ctx.needs_input_grad[1]) if is_wanted]
        found = dict(zip(wanted, operator(gradients, wanted, ctx.layout, tensors, *ctx.numbers), strict=True))
        # PyTorch takes an empty list of numbers for one of tensors, and expects its gradients.
        return None, [found.get(at) for at in range(len(tensors))], *(None if some else [] for some in ctx.numbers)

    schema = f"(Tensor[] gradients, int[] wanted, {SCHEMA}) -> Tensor[]"
    operator = torch.library.custom_op(f"{name}_backward", run, mutates_args=(), schema=schema, tags=TAGS)
    operator.register_fake(predict)
    torch.library.register_autograd(name, backward, setup_context=remember)


def _call(function: Callable, packed: Packed) -> list[Tensor]:
    args, kwargs = unpack(packed)
    result = function(*args, **kwargs)
    return result if isinstance(result, list) else [result]


def _dense(tensor: Tensor) -> Tensor:
    """Lay a result out as a new tensor is, which is what the compiler was told to expect."""
    is_dense = tensor.is_contiguous() and not tensor.storage_offset()
    return tensor if is_dense else tensor.clone(memory_format=torch.contiguous_format)
