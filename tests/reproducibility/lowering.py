"""Audit a kernel's CUDA lowering for operations whose results may differ from the CPU's.

Integer operations are safe, but for a scatter that overwrites. Of the float operations only these
are: moving and comparing numbers, converting them, and sums and products one at a time, so long as
no product feeds a sum, which a compiler may fuse.
"""

import collections
import re

import jax

MOVES = {
    "bitcast_convert", "broadcast_in_dim", "concatenate", "dynamic_slice", "dynamic_update_slice",
    "gather", "negate", "optimization_barrier", "pad", "reshape", "select", "slice", "transpose",
}  # fmt: skip
CONTROL = {"call", "case", "constant", "if", "return", "while", "manual_computation"}
EXACT = {"abs", "add", "clamp", "compare", "convert", "maximum", "minimum", "multiply", "subtract"}
EXACT |= {"floor", "round_nearest_even"}
DEVICE_DEPENDENT = {"custom_call", "rng", "rng_bit_generator"}

FLOAT = re.compile(r"[<x](b?f\d+)")


def unsafe_operations(function, *arguments):
    """A description of each kind of unsafe operation in `function(*arguments)`."""
    module = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).compiler_ir()
    operations = list(walk(module.operation))
    faults = {fault for operation in operations if (fault := fault_of(operation))}
    return sorted(faults | fused_sums(operations))


def walk(operation):
    yield operation
    for region in operation.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield from walk(inner.operation)


def kind(operation):
    return operation.name.partition(".")[2]


def is_float(value):
    return bool(FLOAT.search(str(value.type)))


def fault_of(operation):
    name = kind(operation)
    if name in DEVICE_DEPENDENT:
        return name
    if any(map(is_float, [*operation.operands, *operation.results])):
        overwrites = name == "scatter" and not combines(operation)
        if not (name in MOVES | CONTROL | EXACT or overwrites):
            return f"float {name}"
    if name == "scatter" and not (combines(operation) or has_unique_indices(operation)):
        return "scatter that overwrites"
    return None


def combines(scatter):
    return len(scatter.regions[0].blocks[0].operations) > 1


def has_unique_indices(scatter):
    return "unique_indices" in scatter.attributes and bool(scatter.attributes["unique_indices"])


def fused_sums(operations):
    """Follow float products through moves and calls, which a compiler sees through, to any sum."""
    functions = {op.attributes["sym_name"].value: op for op in operations if kind(op) == "func"}
    flows = collections.defaultdict(list)
    for operation in operations:
        if kind(operation) == "call":
            body = functions[operation.attributes["callee"].value].regions[0].blocks[0]
            returned = list(body.operations)[-1].operands
            pairs = [*zip(operation.operands, body.arguments, strict=True)]
            pairs += zip(returned, operation.results, strict=True)
        elif kind(operation) == "optimization_barrier":
            pairs = zip(operation.operands, operation.results, strict=True)
        else:
            moved = operation.results if kind(operation) in MOVES else []
            pairs = [(source, target) for source in operation.operands for target in moved]
        for source, target in pairs:
            flows[source].append(target)

    pending = [op.results[0] for op in operations if kind(op) == "multiply"]
    products = set()
    while pending:
        if is_float(value := pending.pop()) and value not in products:
            products.add(value)
            pending += flows[value]
    sums = (op for op in operations if kind(op) in ("add", "subtract"))
    return {"float product into a sum" for op in sums if products.intersection(op.operands)}
