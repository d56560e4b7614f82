"""Small ONNX files, written in the format's own syntax."""

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper


def graph(source, weights=None, opset=17, metadata=None):
    """`source` follows the graph's name. A tuple among the weights is a shape to draw one in."""
    sets = f'"" : {opset}, "ai.onnx.ml" : 2, "com.microsoft" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{sets}]> model {source}")
    draws = np.random.default_rng(0)
    for name, value in (weights or {}).items():
        array = np.asarray(draws.normal(size=value) if isinstance(value, tuple) else value)
        array = array.astype("float32") if array.dtype.kind == "f" else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    helper.set_model_props(model, metadata or {})
    return model


def saved(folder, *arguments, **keys):
    onnx.save(graph(*arguments, **keys), file := folder / "model.onnx")
    return file
