"""The onnx package's own node tests, for each operator that import claims."""

import importlib
import pkgutil
import re
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import reelgrad
from onnx.backend.test.case import node as node_cases

import onnx

OPERATORS = reelgrad.onnx.operators()
MODULE_NAMES = {operator.lower() for operator in OPERATORS} | {"rangeop"}
T = onnx.TensorProto
# The dtype that holds each element type that import reads.
HELD_AS = {
    **dict.fromkeys([T.FLOAT, T.FLOAT16, T.BFLOAT16], np.float32),
    **dict.fromkeys([T.INT8, T.INT16, T.UINT16, T.INT32], np.int32),
    **dict.fromkeys([T.UINT32, T.UINT64, T.INT64], np.int64),
    T.DOUBLE: np.float64,
    T.UINT8: np.uint8,
    T.BOOL: np.bool_,
}
# We compute in float32 what these expect rounded to 16 bits.
ROUNDING = {T.FLOAT16: 2**-10, T.BFLOAT16: 2**-7}
# They expect NumPy's random numbers.
RANDOM = re.compile(r"test_training_dropout(_default)?(_mask)?$")


def collect():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in MODULE_NAMES:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    cases = defaultdict(list)
    for case in node_cases._NodeTestCases:
        if len(case.model.graph.node) == 1 and not RANDOM.match(case.name):
            cases[case.model.graph.node[0].op_type].append(case)
    return cases


CASES = collect()


def element_types(values):
    return [value.type.tensor_type.elem_type for value in values]


def as_array(value, element_type):
    array = onnx.numpy_helper.to_array(value) if isinstance(value, T) else np.asarray(value)
    return array.astype(HELD_AS[element_type])


def check_case(case, path):
    graph = case.model.graph
    for operators in case.model.opset_import:  # a case names the set in which its operator last changed
        operators.version = max(operators.version, 7)
    onnx.save(case.model, path)
    types = element_types([*graph.input, *graph.output])
    if not set(types) <= set(HELD_AS):
        with pytest.raises(OSError, match=r"element type|not a tensor"):
            reelgrad.onnx.load(path)
        return
    model = reelgrad.onnx.load(path)
    for inputs, outputs in case.data_sets:
        arrays = map(as_array, inputs, element_types(graph.input))
        tensors = [reelgrad.from_numpy(array.copy()) for array in arrays]
        for actual, expected, kind in zip(
            model.run(tensors), outputs, element_types(graph.output), strict=True
        ):
            rounding = max(ROUNDING.get(each, 0) for each in types)
            np.testing.assert_allclose(
                actual.detach().numpy(),
                as_array(expected, kind),
                rtol=max(case.rtol, rounding),
                atol=case.atol,
                strict=True,
            )


@pytest.mark.parametrize("operator", OPERATORS)
def test_node_cases(operator, tmp_path):
    assert CASES[operator]
    failures = []
    for case in CASES[operator]:
        try:
            check_case(case, tmp_path / "case.onnx")
        except (AssertionError, OSError, RuntimeError) as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)


def test_manual_lists_the_operators():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    table = page[page.index("| Kind | Operators |") :].split("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == OPERATORS
