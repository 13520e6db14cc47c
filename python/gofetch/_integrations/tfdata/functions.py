"""Reads from the graph of a dataset's function which files it opens. The function itself is never run."""

import functools
import operator
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

Element = tuple[Any, ...]
"""The tensors of a dataset's element: each is bytes, an int, a list of such, or None if it is not known."""
Expression = Callable[[Element], Any]

_STRING, _INTEGERS = 7, (3, 9)  # in tensorflow/core/framework/types.proto
_READERS = {"ReadFile", "TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset", "CSVDataset"}
_READERS |= {name + "V2" for name in _READERS}
_PYTHON_CALLS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_SAME_VALUES = {"Identity", "Reshape", "EnsureShape", "ExpandDims", "Cast", "TensorListFromTensor"}


class Function(NamedTuple):
    outputs: list[Expression | None]
    reads: list[Expression | None]
    """The names that it opens, in order. Here and in `outputs`, None is what cannot be worked out."""


def summarize(concrete: Any) -> Function:
    definition, captured = concrete.function_def, concrete.captured_inputs
    arguments: list[Expression | None] = [
        operator.itemgetter(i) for i in range(len(definition.signature.input_arg) - len(captured))
    ]
    return _Graph(definition, arguments + [constant(tensor) for tensor in captured]).function()


def constant(tensor: Any) -> Expression | None:
    """The value of a tensor that could go into a file's name. It is copied only once it is asked for."""
    if not hasattr(tensor, "_numpy") or not _may_name(tensor.dtype.as_datatype_enum, tensor.shape.rank):
        return None
    return _once(tensor._numpy)


def names_in(value: Any) -> Iterator[bytes]:
    if type(value) is bytes:
        yield value
    elif type(value) is list:
        for item in value:
            yield from names_in(item)


def _may_name(dtype: int, rank: int) -> bool:
    return dtype == _STRING or (dtype in _INTEGERS and rank <= 1)


def _once(array: Callable[[], Any]) -> Expression:
    @functools.cache
    def value() -> Any:
        found = array()
        return found if isinstance(found, bytes) else found.tolist()

    return lambda _: value()


class _Graph:
    """A FunctionDef, with expressions for its arguments."""

    def __init__(self, definition: Any, arguments: Sequence[Expression | None]) -> None:
        self._definition = definition
        self._nodes = {node.name: node for node in definition.node_def}
        self._known = dict(zip((argument.name for argument in definition.signature.input_arg), arguments, strict=False))
        self._calls: dict[str, Function] = {}

    def function(self) -> Function:
        outputs = [self._value(self._definition.ret[output.name]) for output in self._definition.signature.output_arg]
        return Function(outputs, [read for node in self._nodes.values() for read in self._reads(node)])

    def _reads(self, node: Any) -> list[Expression | None]:
        if node.op in _READERS:
            return [self._value(node.input[0])]
        if node.op in _CALLS:
            return self._call(node).reads
        if node.op in _PYTHON_CALLS:
            inputs = zip(node.input, node.attr["Tin"].list.type, strict=False)
            suspects = [self._value(name) for name, dtype in inputs if dtype == _STRING]
        elif any(_opens_files(name) for name in _functions_of(node)):  # a loop, a condition or an inner dataset
            suspects = self._inputs(node)
        else:
            return []
        return [_if_files(suspect) for suspect in suspects if suspect]

    def _call(self, node: Any) -> Function:
        if node.name not in self._calls:
            self._calls[node.name] = _Graph(_definition(node.attr["f"].func.name), self._inputs(node)).function()
        return self._calls[node.name]

    def _inputs(self, node: Any) -> list[Expression | None]:
        return [self._value(name) for name in node.input if name[0] != "^"]

    def _value(self, tensor: str) -> Expression | None:
        """A tensor is named as an argument, or as `node:output:index`."""
        if tensor not in self._known:
            parts = tensor.split(":")
            self._known[tensor] = self._output(self._nodes[parts[0]], int(parts[2])) if len(parts) == 3 else None
        return self._known[tensor]

    def _output(self, node: Any, index: int) -> Expression | None:
        if node.op == "Const":
            proto = node.attr["value"].tensor
            convert = sys.modules["tensorflow.python.framework.tensor_util"].MakeNdarray
            return _once(lambda: convert(proto)) if _may_name(proto.dtype, len(proto.tensor_shape.dim)) else None
        if node.op in _CALLS:
            return self._call(node).outputs[index]
        if node.op in _SAME_VALUES or ("Dataset" in node.op and node.op not in _READERS and node.input):
            return self._value(node.input[0])
        if (operation := _operation(node)) is None:
            return None
        inputs = self._inputs(node)
        known = [part for part in inputs if part]
        return (lambda element: operation(*[part(element) for part in known])) if known == inputs else None


def _operation(node: Any) -> Callable[..., Any] | None:
    """What an operation does to its inputs, for those that paths are commonly made with."""
    attributes = node.attr
    match node.op:
        case "Add" | "AddV2" if attributes["T"].type in (_STRING, *_INTEGERS):
            return operator.add
        case "StringJoin":
            separator = attributes["separator"].s
            return lambda *parts: separator.join(parts)
        case "StaticRegexReplace":
            pattern, rewrite, everywhere = (
                attributes["pattern"].s,
                attributes["rewrite"].s,
                attributes["replace_global"].b,
            )
            # Python warns of RE2's classes, such as [[:digit:]], and reads them otherwise.
            return None if b"[:" in pattern else lambda text: re.sub(pattern, rewrite, text, count=int(not everywhere))
        case "AsString" if attributes["T"].type in _INTEGERS:
            width, fill = attributes["width"].i, attributes["fill"].s or b" "
            return lambda number: (b"%d" % number).rjust(width, fill)
        case "GatherV2":
            return lambda items, at, _: [items[i] for i in at] if type(at) is list else items[at]
        case "StridedSlice" if attributes["shrink_axis_mask"].i == 1:
            return lambda items, begin, *_: items[begin[0]]
        case "Pack":
            return lambda *items: list(items)
    return None


def _if_files(suspect: Expression) -> Expression:
    """For what code is given that may open files. The first text shows whether these are paths, or such as labels."""
    are_files: bool | None = None

    def names(element: Element) -> Any:
        nonlocal are_files
        if are_files is False:
            return None
        value = suspect(element)
        if are_files is None:
            are_files = os.path.isfile(next(names_in(value), b""))
        return value if are_files else None

    return names


def _definition(name: str) -> Any:
    return sys.modules["tensorflow.python.eager.context"].context().get_function_def(name)


def _functions_of(node: Any) -> Iterator[str]:
    for attribute in node.attr.values():
        if attribute.HasField("func"):
            yield attribute.func.name
        elif attribute.HasField("list"):
            yield from (function.name for function in attribute.list.func)


def _opens_files(function: str) -> bool:
    return any(
        node.op in _READERS or node.op in _PYTHON_CALLS or any(map(_opens_files, _functions_of(node)))
        for node in _definition(function).node_def
    )
