"""Build an ONNX graph node by node, and run it."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._extras import import_optional
from .._model.predictors import Tree, round_down

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

OPSETS = {"": 20, "ai.onnx.ml": 3}
_IR_VERSION = 9
_ML_OPERATORS = {"LabelEncoder", "TreeEnsembleRegressor"}


class Graph:
    """A graph builder: ``graph.Add(a, b)`` adds a node and returns its output's name.

    A string argument is the name of a tensor, and any other is a constant. Arithmetic
    is in float64, since a small probability is a small difference of logarithms.
    """

    def __init__(self) -> None:
        self.onnx = import_optional("onnx", "onnx")
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._used_names: set[str] = set()
        self._name_counter = count()

    def __getattr__(self, operator: str) -> Callable[..., str]:
        if not operator[0].isupper():
            raise AttributeError(f"{operator!r} is not a method or an ONNX operator.")

        def add_node(*inputs: Any, output: str | None = None, **attributes: Any) -> str:
            input_names = [
                value if isinstance(value, str) else self._add_constant(value)
                for value in inputs
            ]
            output = output or self._generate_name()
            domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
            node = self.onnx.helper.make_node(
                operator, input_names, [output], domain=domain, **attributes
            )
            self._nodes.append(node)
            self._used_names.update(input_names)
            return output

        return add_node

    def add_input(self, name: str, sample: NDArray) -> None:
        """Declare an input with the dtype and shape of `sample`, and any row count."""
        self._inputs.append(make_value_info(name, sample))

    def cast(self, tensor: str, dtype: DTypeLike, **options: Any) -> str:
        """Cast a tensor to a NumPy dtype."""
        tensor_type = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.Cast(tensor, to=tensor_type, **options)

    def add_assertion(self, condition: str, tensor: str, message: str) -> str:
        """Return the float64 `tensor`; fail at run time if any `condition` is false."""
        # ONNX has no assertion. An index out of bounds is an error that names its node.
        index = self.cast(self.Not(condition), np.int64)
        zeros = self.Gather([0.0], index, name=f"{message} ({self._generate_name()})")
        return self.Add(tensor, zeros)

    def strip_and_lowercase(self, text: str) -> str:
        """Strip spaces from a column of strings, and lowercase its ASCII letters."""
        # Both operators drop empty results; a leading placeholder preserves the shape.
        strings = self.Concat(np.array(["x"], object), self.Reshape(text, [-1]), axis=0)
        # The default locale may not be installed, but "C" always is.
        strings = self.StringNormalizer(strings, case_change_action="LOWER", locale="C")
        stripped = self.StringSplit(strings, maxsplit=0)
        # The operator has a second, mandatory output: the number of substrings.
        self._nodes[-1].output.append(self._generate_name())
        return self.Slice(stripped, [1], [np.iinfo(np.int64).max], [0])

    def map_strings(self, text: str, mapping: dict[str, int], default: int) -> str:
        """Map strings to integers."""
        mapping = mapping or {"": default}  # The operator requires at least one key.
        return self.LabelEncoder(
            text,
            keys_strings=list(mapping),
            values_int64s=list(mapping.values()),
            default_int64=default,
        )

    def select_columns(self, matrix: str, indices: ArrayLike) -> str:
        """Select columns of a matrix."""
        return self.Gather(matrix, np.asarray(indices, dtype=np.int64), axis=1)

    def sum_rows(self, matrix: str) -> str:
        """Sum each row, to shape (n_rows, 1)."""
        return self.ReduceSum(matrix, [1])

    def normalize_rows(self, matrix: str) -> str:
        """Scale each row to sum to 1."""
        return self.Div(matrix, self.sum_rows(matrix))

    def average(self, tensors: Sequence[str]) -> str:
        """Average several tensors, element by element."""
        return self.Div(self.Sum(*tensors), float(len(tensors)))

    def interpolate(self, matrix: str, knots: NDArray, values: NDArray) -> str:
        """Apply `np.interp` to each column; `knots` and `values` have a row each."""
        # The first value, plus each segment's slope times the length covered in it.
        starts = knots[:, :-1]
        ends = knots[:, 1:]
        clipped = self.Min(self.Max(self.Unsqueeze(matrix, [2]), starts), ends)
        slopes = np.diff(values) / np.diff(knots)
        increments = self.Mul(self.Sub(clipped, starts), slopes)
        return self.Add(self.ReduceSum(increments, [2], keepdims=0), values[:, 0])

    def average_proba(self, logits: str, intercepts: NDArray) -> str:
        """Average members' probabilities. `intercepts` is indexed [member, logit]."""
        member_logits = self.Reshape(logits, [-1, *intercepts.shape])
        member_logits = self.Add(member_logits, intercepts.astype(np.float64))
        if intercepts.shape[1] == 1:  # The sigmoid of x is the softmax of (0, x).
            member_logits = self.Mul(member_logits, [0.0, 1.0])
        return self.ReduceMean(self.Softmax(member_logits, axis=2), [1], keepdims=0)

    def sum_trees(
        self,
        trees: Sequence[Tree],
        sum_indices: Sequence[int],
        matrix: str,
        dtype: DTypeLike,
    ) -> str:
        """Evaluate trees, and accumulate their leaf values in several sums.

        Parameters
        ----------
        trees : sequence of Tree
            Each leaf holds a vector of `n_outputs` values.
        sum_indices : sequence of int
            The sum to which each tree contributes.
        matrix : str
            The features.
        dtype : dtype
            The precision of the thresholds and the leaf values.

        Returns
        -------
        str
            A float64 tensor of shape (n_rows, n_sums * n_outputs).
        """
        nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
        node_counts = [len(tree.left) for tree in trees]
        n_outputs = nodes.value.shape[1]
        tree_ids = np.arange(len(trees)).repeat(node_counts)
        node_ids = np.concatenate([np.arange(n_nodes) for n_nodes in node_counts])
        is_leaf = nodes.left < 0
        # With many classes most leaf values are 0. Each leaf needs at least one entry.
        is_stored = is_leaf[:, None] & (nodes.value != 0)
        is_stored[:, 0] |= is_leaf & ~is_stored.any(axis=1)
        leaves, outputs = np.nonzero(is_stored)
        target_ids = np.take(sum_indices, tree_ids[leaves]) * n_outputs + outputs
        leaf_values = nodes.value[leaves, outputs].astype(dtype)
        thresholds = round_down(np.where(is_leaf, 0, nodes.threshold), dtype)
        missing_left = np.where(nodes.missing_right, 0, 1)
        make_tensor = self.onnx.numpy_helper.from_array
        sums = self.TreeEnsembleRegressor(
            self.cast(matrix, dtype),
            n_targets=(max(sum_indices) + 1) * n_outputs,
            nodes_treeids=tree_ids.tolist(),
            nodes_nodeids=node_ids.tolist(),
            nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_featureids=np.where(is_leaf, 0, nodes.feature).tolist(),
            nodes_values_as_tensor=make_tensor(thresholds),
            nodes_truenodeids=np.maximum(nodes.left, 0).tolist(),
            nodes_falsenodeids=np.maximum(nodes.right, 0).tolist(),
            nodes_missing_value_tracks_true=missing_left.tolist(),
            target_treeids=tree_ids[leaves].tolist(),
            target_nodeids=node_ids[leaves].tolist(),
            target_ids=target_ids.tolist(),
            target_weights_as_tensor=make_tensor(leaf_values),
        )
        return self.cast(sums, np.float64)

    def embed_model(self, model: ModelProto, inputs: Sequence[str]) -> str:
        """Inline another model on the tensors `inputs`, and return its last output."""
        helper = self.onnx.helper
        prefix = self._generate_name() + "_"
        subgraph = self.onnx.compose.add_prefix(model, prefix).graph
        for tensor, subgraph_input in zip(inputs, subgraph.input, strict=True):
            self.Identity(tensor, output=subgraph_input.name)
        self._constants += subgraph.initializer
        # Many ai.onnx.ml operators reject an empty batch, so a branch bypasses them.
        output = subgraph.output[-1]
        output_type = output.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(output_type.elem_type)
        empty = np.empty((0, output_type.shape.dim[1].dim_value), dtype)
        empty_output = make_value_info(self._generate_name(), empty)
        empty_node = helper.make_node(
            "Identity", [self._add_constant(empty)], [empty_output.name]
        )
        return self.If(
            self.Equal(self.Size(inputs[0]), 0),
            then_branch=helper.make_graph([empty_node], "no rows", [], [empty_output]),
            else_branch=helper.make_graph(subgraph.node, "rows", [], [output]),
        )

    def is_used(self, tensor: str) -> bool:
        """Return whether any node takes this tensor as an input."""
        return tensor in self._used_names

    def to_model(self, outputs: dict[str, NDArray]) -> ModelProto:
        """Return the finished model; `outputs` maps each output's name to a sample."""
        helper = self.onnx.helper
        inputs = []
        for graph_input in self._inputs:
            if self.is_used(graph_input.name):
                inputs.append(graph_input)
            else:  # A client may feed an unused input or omit it.
                optional_type = helper.make_optional_type_proto(graph_input.type)
                inputs.append(helper.make_value_info(graph_input.name, optional_type))
        output_infos = [make_value_info(*output) for output in outputs.items()]
        graph = helper.make_graph(
            self._nodes, "imbweight", inputs, output_infos, self._constants
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="imbweight",
        )

    def _generate_name(self) -> str:
        return f"imbweight_{next(self._name_counter)}"

    def _add_constant(self, value: ArrayLike) -> str:
        name = self._generate_name()
        tensor = self.onnx.numpy_helper.from_array(np.asarray(value), name)
        self._constants.append(tensor)
        return name


def make_value_info(name: str, sample: NDArray) -> ValueInfoProto:
    """Declare a tensor with the dtype and shape of `sample`, and any row count."""
    helper = import_optional("onnx", "onnx").helper
    tensor_type = helper.np_dtype_to_tensor_dtype(sample.dtype)
    return helper.make_tensor_value_info(name, tensor_type, [None, *sample.shape[1:]])


def make_runner(model: ModelProto) -> Callable[[dict[str, NDArray]], list[NDArray]]:
    """Validate a model, and return a function that runs it under onnxruntime."""
    import_optional("onnx", "onnx").checker.check_model(model)
    runtime = import_optional("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised, so need not be logged too.
    session = runtime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    names = [session_input.name for session_input in session.get_inputs()]
    return lambda feeds: session.run(None, {name: feeds[name] for name in names})
