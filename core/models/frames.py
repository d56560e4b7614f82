"""Fits a model, a threat and a data frame or an array with gaps to each other."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..data.arrays import is_frame
from ..data.columns import TableInputs, TableSchema, folded
from ..data.parts import LABELS
from ..errors import ToughenError, listing
from ..threats.base import Threat
from ..threats.constrained import constraints_in, is_constrainable, on_rows
from .black_box import BlackBox, box_in
from .calling import takes
from .endpoints import Endpoint
from .hooks import Hooks
from .onnx.model import onnx_in
from .opening import OpenedModel, opened


def tabled(model: Any, data: Any, threat: Threat) -> tuple[Any, Any, Threat]:
    """The three as they were, unless the data is a table that plain numbers don't describe."""
    table, labels = _table_in(data)
    stated = constraints_in(threat)
    if table is None or threat.attack_family == "discrete" or hasattr(model, "tokenizer"):
        return model, data, _known(threat) if stated else threat
    module = model if isinstance(model, nn.Module) else opened(model)
    endpoint, own = endpoint_in(module), schema_of(module)
    frame = _as_frame(table, own.names if own else endpoint.columns if endpoint else None)
    known = endpoint.categories if endpoint else {}
    if not (stated or (own and is_frame(table)) or _needs_schema(module, frame, table, known)):
        return module, data, threat
    own = next((member.schema for member in stated if member.schema and not own), own)
    like = next((member.like for member in stated if member.like is not None), None)
    shown = frame if like is None else _as_frame(like, list(frame.columns))
    schema = own if own and like is None else TableSchema.of(shown, by_dtype=not stated)
    if not is_frame(table) and not own:  # An array's words or whole numbers have no dtype.
        schema = TableSchema(tuple(_as_given(column) for column in schema.columns))
    for member in stated:
        schema = schema.overruled(member.columns, shown)
    schema = _with_codes_of(own, schema.with_known(known, frame), module, frame)
    x, mask = schema.encode(frame, lenient=Hooks.of(module).schema is not None)
    if stated or all(map(is_constrainable, threat.members)):
        plain = schema if stated else schema.unbounded()
        threat = on_rows(threat, plain, scale="units", categories=0)
    elif any(schema.of_type("category")):
        on_rows(threat, schema)  # It says which threats a table takes.
    parts = {"x": x} | ({} if mask is None else {"mask": mask})
    data = parts if labels is None else (x, labels, *([] if mask is None else [mask]))
    return reading(module, schema, mask is not None), data, threat


def inputs_of(model: OpenedModel) -> TableInputs:
    if model.schema:
        return TableInputs().with_schema(
            model.schema, model.export.get("facts", {}).get("has_header", True)
        )
    endpoint, shape = endpoint_in(model), model.shape or ()
    width = shape[1] if len(shape) == 2 else None
    if endpoint is None:
        return TableInputs(width=width, is_lenient=False)
    names = None if endpoint.columns is None else list(map(str, endpoint.columns))
    width = len(names) if names else width or getattr(endpoint.inner, "n_features_in_", None)
    known = {at: list(values) for at, values in endpoint.categories.items()}
    return TableInputs(names, width, known, is_lenient=False)


def schema_of(model: nn.Module) -> TableSchema | None:
    """That by which it reads its rows, if it has one."""
    box = box_in(model)
    return box._source.schema if box else Hooks.of(model).schema


def endpoint_in(model: nn.Module) -> Endpoint | None:
    """What answers for the model, if that is a black box or an ONNX file."""
    box = box_in(model)
    return box._source if box else next((found.judge for found in onnx_in(model)), None)


def reading(model: nn.Module, schema: TableSchema, has_gaps: bool) -> nn.Module:
    """The model as it takes such rows. One that needs changing for that is copied."""
    box = box_in(model)
    if box and box._module is None:
        return _with_schema(model, schema)
    if Hooks.of(model).schema is not None:
        return model
    for column in schema.columns:
        if column.categories != tuple(range(len(column.categories))):
            raise ToughenError(
                f"The network takes numbers, but the column {column.name} holds the categories "
                f"{listing(map(str, column.categories), 4)}. Number them from 0, as in its "
                "training, or give a function that takes a data frame."
            )
    if isinstance(model, OpenedModel):
        (model := copy.copy(model)).keeps_gaps = True
    elif has_gaps and not takes(model, "mask"):
        raise ToughenError(
            "The table has gaps, and the network takes no mask. Fill them as in its training, or "
            "give its forward a parameter mask, which is false in each gap."
        )
    return model


def arranged(frame: Any, columns: Sequence[Any]) -> Any:
    """The columns of these names, in this order."""
    spelt = {folded(name): name for name in frame.columns} | {name: name for name in frame.columns}
    found = [spelt.get(name, spelt.get(folded(name))) for name in columns]
    if missing := [name for name, own in zip(columns, found, strict=True) if own is None]:
        raise ToughenError(f"The estimator was fitted to {listing(missing)}, which the data lacks.")
    return frame[found]


def _with_schema(module: Any, schema: TableSchema) -> Any:
    twin = copy.copy(module)
    twin._modules = {k: inner and _with_schema(inner, schema) for k, inner in twin._modules.items()}
    if isinstance(twin, BlackBox):
        twin._source = copy.copy(twin._source)
        twin._source.schema = schema
    return twin


def _with_codes_of(
    own: TableSchema | None, schema: TableSchema, model: nn.Module, frame: Any
) -> TableSchema:
    """A network that knows its categories keeps their numbers, and takes no others."""
    if own is None or Hooks.of(model).schema is None:
        return schema.covering(frame)
    pairs = zip(own.columns, schema.columns, strict=True)
    return TableSchema(tuple(theirs if theirs.categories else ours for theirs, ours in pairs))


def _known(threat: Threat) -> Threat:
    """For data in another form, such as a DataLoader, only `like` can show the columns."""
    first = constraints_in(threat)[0]
    if first.schema is not None or first.like is None:
        return threat
    frame = _as_frame(first.like, None)
    schema = TableSchema.of(frame).overruled(first.columns, frame)
    reading(nn.Identity(), schema, has_gaps=False)  # Such data can't be given other codes.
    return on_rows(threat, schema, scale="units", categories=0)


def _table_in(data: Any) -> tuple[Any, Any]:
    """The rows and any labels, if the data is a frame or a matrix, alone or with those."""
    table, *rest = data if isinstance(data, tuple | list) and 0 < len(data) < 3 else [data]
    if is_frame(table) and hasattr(table, "iloc"):
        named = [] if rest else [key for key in LABELS[:2] if key in table.columns][:1]
        return table.drop(columns=named), next(iter([*rest, *(table[k] for k in named)]), None)
    is_matrix = isinstance(table, np.ndarray | Tensor) and table.ndim == 2
    return (table, next(iter(rest), None)) if is_matrix and type(data) is not list else (None, None)


def _as_frame(table: Any, columns: Sequence[Any] | None) -> Any:
    import pandas

    if is_frame(table):
        return table if columns is None else arranged(table, columns)
    values = table.detach().cpu().double().numpy() if isinstance(table, Tensor) else table
    names = columns if columns is not None and len(columns) == values.shape[1] else None
    return pandas.DataFrame(values, columns=names, copy=False).infer_objects()


def _as_given(column: Any) -> Any:
    is_plain = column.type == "integer" and column.min is None
    return replace(column, type="number", dtype="float64") if is_plain else column


def _needs_schema(model: nn.Module, frame: Any, table: Any, known: Mapping[int, Any]) -> bool:
    """A module takes a frame's numbers as they are, and a function its array."""
    if (endpoint := endpoint_in(model)) is None or (box_in(model) and box_in(model)._module):  # type: ignore[union-attr]
        return False
    kinds = {dtype.kind for dtype in frame.dtypes}
    is_typed = bool(kinds - set("f" if is_frame(table) else "fiub"))
    return bool(known or is_typed or (endpoint.takes_gaps and frame.isna().any(axis=None)))
