"""A fix as ONNX files. torch's exporter traces the very code that serves, so there is no second implementation."""

import contextlib
import copy
import io
import json
import logging
import string
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness import __version__
from recbole_fairness.audit.refusals import clear
from recbole_fairness.data.scoring import NO_ITEM
from recbole_fairness.errors import UserError, check_limit, own_filters
from recbole_fairness.files import check_writable, write_bytes, write_json
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.serving import check_serves_anyone, move_anyone, rescore_anyone
from recbole_fairness.methods.base import Target
from recbole_fairness.process import own_randomness

_OPSET = 18
_EXAMPLE_USERS, _EXAMPLE_SEEN = 3, 5


class _Serving(torch.nn.Module):
    def __init__(self, serve: Callable[..., Tensor]) -> None:
        super().__init__()
        self.serve = serve

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.serve(*inputs)


def export_onnx(fix: FittedFix, path: Path, overwrite: bool, *, strict: bool) -> list[str]:
    """Write a file for what the fix does to vectors, and one for candidates, each with its facts. Returns notes."""
    check_serves_anyone(fix, "An ONNX file")
    paths = {target: path for target in Target if fix.chain.acting_on(target)}
    if len(paths) > 1:
        paths[Target.SCORES] = path.with_name(f"{path.stem}.candidates{path.suffix}")
    for own in [*paths.values(), *map(_facts_beside, paths.values())]:
        check_writable(own)
        if own.exists() and not overwrite:
            raise UserError(f"{own} exists. Choose another name, or add --overwrite to replace it.")
    for target in paths:
        tensors = [tensor for stage in fix.chain.acting_on(target).values() for tensor in stage.tensors().values()]
        size = sum(tensor.nbytes for tensor in tensors) + len(json.dumps(_facts(fix, target)))
        check_limit("bytes of an ONNX file", size, "This fix")
    clear(fix.facts.concerns, fix.chain.outputs, strict=strict)
    models = {target: _of_vectors(fix) if target is Target.VECTORS else _of_candidates(fix) for target in paths}
    notes = []
    for target, model in models.items():
        facts = _facts(fix, target)
        for key, value in facts.items():
            model.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
        write_bytes(paths[target], model.SerializeToString())
        write_json(_facts_beside(paths[target]), facts, indent=None)  # a browser's runtime cannot read the metadata
        inputs = ", ".join(own.name for own in model.graph.input)
        notes.append(f"Wrote {paths[target]}: from {inputs} to {model.graph.output[0].name}.")
        notes.append(f"Wrote {_facts_beside(paths[target])}: {', '.join(facts)}.")
    return notes


def _facts_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _facts(fix: FittedFix, target: Target) -> dict[str, Any]:
    facts = {
        "item_ids": fix.facts.history_ids if target is Target.VECTORS else fix.facts.item_ids,
        "fingerprint": fix.facts.fingerprint and fix.facts.fingerprint.as_json(),
        "release": fix.facts.release,
        "recbole-fairness": __version__,
    }
    return {key: value for key, value in facts.items() if value}


def _each_once(seen: Tensor) -> Tensor:
    """An item that a row repeats becomes padding."""
    ordered = functional.pad(seen, (1, 0), value=NO_ITEM).sort(dim=1, stable=True).values
    return ordered[:, 1:].where(ordered[:, 1:] != ordered[:, :-1], NO_ITEM)


def _of_vectors(fix: FittedFix) -> Any:
    if fix.chain.tower is None:
        example = {"vectors": torch.zeros(_EXAMPLE_USERS, fix.facts.width)}
        return _traced(partial(move_anyone, fix), example, [{0: "users"}], output="served_vectors")

    def serve(seen: Tensor) -> Tensor:
        return move_anyone(fix, torch.zeros(seen.shape[0], 1), _each_once(seen))

    example = {"seen": torch.zeros(_EXAMPLE_USERS, _EXAMPLE_SEEN, dtype=torch.long)}
    return _traced(serve, example, [{0: "users", 1: "history"}], output="served_vectors")


def _of_candidates(fix: FittedFix) -> Any:
    def serve(items: Tensor, scores: Tensor, seen: Tensor) -> Tensor:
        return rescore_anyone(fix, items, scores, _each_once(seen))

    count = 2 * fix.options.candidate_count
    items = (torch.arange(count) % len(fix.item_ids)).repeat(_EXAMPLE_USERS, 1)
    scores = -torch.arange(float(count)).repeat(_EXAMPLE_USERS, 1)
    example = {"items": items, "scores": scores, "seen": items[:, :_EXAMPLE_SEEN].clone()}
    shapes = [{0: "users", 1: "candidates"}, {0: "users", 1: "candidates"}, {0: "users", 1: "history"}]
    return _traced(serve, example, shapes, output="served_scores")


def _traced(
    serve: Callable[..., Tensor],
    example: dict[str, Tensor],
    shapes: list[dict[int, str]],
    *,
    output: str,
) -> Any:
    translations = _translations()
    inputs = tuple(example.values())
    serve(*inputs)  # what a stage caches is made now, from real numbers
    try:
        with _quietly():
            program = torch.onnx.export(
                _Serving(serve).eval(),
                inputs,
                input_names=list(example),
                output_names=[output],
                dynamic_shapes=(tuple(shapes),),
                custom_translation_table=translations,
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"torch cannot export this fix's code: {error.__cause__ or error}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # the exporter notes the paths of this machine's source files
    nodes = [own for node in model.graph.node for own in _for_older_runtimes(node)]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def _for_older_runtimes(node: Any) -> list[Any]:
    """Before 1.31, onnxruntime fuses transposes and sigmoids into operators that it lacks in float64."""
    from onnx.helper import make_node

    if node.op_type == "Transpose":
        order = node.attribute[0].ints
        axes = string.ascii_lowercase[: len(order)]
        return [make_node("Einsum", node.input, node.output, equation=f"{axes}->{''.join(axes[at] for at in order)}")]
    if node.op_type != "Sigmoid":
        return [copy.deepcopy(node)]
    (values,), (result,) = node.input, node.output
    number, half, halved, tanh, swing = (f"{result}_{step}" for step in range(5))
    return [
        make_node("Constant", [], [number], value_float=0.5),
        make_node("CastLike", [number, values], [half]),
        make_node("Mul", [half, values], [halved]),
        make_node("Tanh", [halved], [tanh]),
        make_node("Mul", [half, tanh], [swing]),
        make_node("Add", [half, swing], [result]),
    ]


def _translations() -> dict[Any, Any]:
    """The exporter lacks a stable sort. ONNX's TopK is one: of equal values, the earlier comes first."""
    try:
        from onnxscript import opset18 as op
    except ImportError as error:
        raise UserError("--onnx needs this package's extra: pip install '.[onnx]'") from error

    def stable_sort(values: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
        axis = dim % len(values.shape)
        return op.TopK(values, op.Shape(values, start=axis, end=axis + 1), axis=axis, largest=int(descending))

    return {torch.ops.aten.sort.stable: stable_sort}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on optional packages and its own plans, which a user cannot act on."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with own_randomness(), own_filters(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)
