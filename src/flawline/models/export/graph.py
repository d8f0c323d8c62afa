"""The shipped network as one ONNX file."""

import logging
import warnings

import onnx
import torch
from torch.export import Dim

from flawline.models.export.shipped import Shipped


def to_onnx(shipped: Shipped) -> onnx.ModelProto:
    """For any batch, height and width."""
    spec = shipped.spec
    width, height = spec.geometry.size
    # Unequal sides of several windows, so that no size is taken for a constant.
    example = torch.zeros(2, 2 * height, 3 * width, spec.geometry.channels, dtype=torch.uint8)
    with torch.no_grad():
        names = list(shipped.eval()(example[:1, :height, :width]))
    for chatty in ("torch.onnx", "onnxscript"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            shipped,
            (example,),
            input_names=["image"],
            output_names=names,
            dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC, 2: Dim.DYNAMIC},),
            verbose=False,
        )
    assert program is not None
    batch, rows, columns, _ = map(str, program.model.graph.inputs[0].shape or ())
    program.rename_axes({batch: "batch", rows: "height", columns: "width"})
    model = program.model_proto
    # These hold stack traces, with paths on this machine.
    graph = model.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    _pool_globally(graph)
    onnx.helper.set_model_props(model, spec.metadata())
    return model


def _pool_globally(graph: onnx.GraphProto) -> None:
    """ONNX Runtime pools in its own memory layout, but would copy each layer out of it to reduce it."""
    constants = {each.name: each for each in graph.initializer}
    pools = {"ReduceMean": "GlobalAveragePool", "ReduceMax": "GlobalMaxPool"}
    for node in graph.node:
        if node.op_type in pools and node.input[-1] in constants:
            keeps = all(each.i for each in node.attribute if each.name == "keepdims")
            if keeps and onnx.numpy_helper.to_array(constants[node.input[-1]]).tolist() == [2, 3]:
                node.op_type = pools[node.op_type]
                del node.input[1:], node.attribute[:]
    # ONNX Runtime warns of a constant that nothing reads any more.
    for name in constants.keys() - {name for node in graph.node for name in node.input}:
        graph.initializer.remove(constants[name])
