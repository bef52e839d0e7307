"""Check the models that export_test.cpp leaves in a folder, with onnx.checker and ONNX Runtime.

Usage: check_onnx.py FOLDER. `./run parity` runs it.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from safetensors.numpy import load_file

import onnx

TOLERANCE = 1e-4


def largest_error(path: Path) -> float:
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    samples = load_file(path.with_suffix(".safetensors"))
    errors = []
    for key in (key for key in samples if key.startswith("input.")):
        (actual,) = session.run(None, {"input": samples[key]})
        expected = samples[key.replace("input.", "output.")]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE, err_msg=path.name, strict=True)
        errors.append(float(np.abs(actual - expected).max()))
    return max(errors)


if __name__ == "__main__":
    results = {path.stem: largest_error(path) for path in sorted(Path(sys.argv[1]).glob("*.onnx"))}
    worst = max(results, key=results.__getitem__)
    print(f"{len(results)} models agree; the largest difference is {results[worst]:.1e}, in {worst}")
