"""What torch's operations and layers do. `tests/test_tables.py` checks each claim against torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The roles that use can reveal.
MODULE = "module"
OPTIMIZER = "optimizer"
SCHEDULER = "scheduler"
SCALER = "scaler"
PARAMETER = "parameter"
BUFFER = "buffer"
LEAF = "leaf"  # a tensor that collects a gradient, but belongs to no module
GRADIENT = "gradient"
UNSEEN = "unseen"  # stands for an optimizer's parameters, where they are out of sight
TENSOR = "tensor"
HAS_GRADIENTS = "has gradients"  # `zero_grad` was called on it: a module or an optimizer
WEIGHT_ROLES = frozenset({PARAMETER, BUFFER, LEAF, GRADIENT})

#: The result shares the receiver's storage.
WHOLE_VIEWS = _names("detach numpy view view_as squeeze unsqueeze unflatten")
#: The same, but the result is no longer contiguous.
STRIDED_VIEWS = _names("t transpose permute movedim swapaxes T mT expand expand_as broadcast_to")
#: The same, for a part of the storage.
PARTIAL_VIEWS = _names("narrow select diagonal chunk split unbind")
#: A view of a contiguous tensor, and a copy of any other.
VIEWS_IF_CONTIGUOUS = _names("contiguous flatten reshape reshape_as ravel")
#: The receiver itself when nothing has to change, and a copy otherwise.
CONVERSIONS = _names("cpu cuda to float type type_as")
VIEWS = WHOLE_VIEWS | STRIDED_VIEWS | PARTIAL_VIEWS | VIEWS_IF_CONTIGUOUS | CONVERSIONS
#: Several elements of the result are one memory location.
EXPANDING = _names("expand expand_as broadcast_to")
#: The result has no gradient history. Writes through the second group escape autograd's version check.
UNTRACKED = _names("data numpy asarray")
DETACHING = UNTRACKED | _names("detach state_dict from_numpy Variable grad")
VIEW_FUNCTIONS = {
    "torch.as_tensor": "as_tensor", "torch.from_numpy": "from_numpy", "torch.Tensor": "Tensor",
    "torch.FloatTensor": "Tensor", "torch.autograd.Variable": "Variable", "numpy.asarray": "asarray",
}  # fmt: skip
#: The result has the values of the operands, in storage of its own.
COPIES = _names("clone deepcopy cat stack concat hstack vstack parameters_to_vector half double bfloat16")
OTHER_DTYPES = _names("half float16 bfloat16 double float64 long int64 int int32 int8 uint8 bool")

#: No gradient flows from the result to the operands.
NOT_DIFFERENTIABLE = _names(
    "item tolist argmax argmin argsort long int bool byte short eq ne lt le gt ge equal allclose isclose isnan isinf "
    "isfinite nonzero any all multinomial bernoulli one_hot tensor deepcopy sample str repr format print range float"
)
#: They look at a tensor's form, and not at its values.
METADATA_METHODS = _names(
    "size dim ndimension numel nelement element_size is_contiguous is_floating_point stride get_device "
    "new_zeros new_ones new_empty new_full zeros_like ones_like empty_like full_like rand_like randn_like data_ptr"
)
METADATA_ATTRIBUTES = _names("shape ndim dtype device is_cuda is_sparse is_leaf layout")
PLAIN_METHODS = (NOT_DIFFERENTIABLE - {"sample"}) | _names(
    "abs add addcdiv addcmul addmm bmm ceil clamp clamp_max clamp_min clip clone cos cumsum div dot exp flip floor "
    "gather index_select lerp log log1p log_softmax logsumexp masked_fill masked_select matmul max mean min mm mul "
    "mv neg norm pow prod reciprocal relu repeat repeat_interleave roll round rsqrt scatter sigmoid sign sin softmax "
    "sort sqrt square std sub sum tanh topk var where"
)
#: They end in an underscore, and leave the values as they are.
NOT_WRITING = _names("requires_grad_ detach_ share_memory_ squeeze_ unsqueeze_ t_ transpose_")
#: Backward needs an operand only for the gradient of another operand.
SAVES_FOR_OTHERS = _names("mul matmul mm mv bmm dot einsum linear addmm")
#: Backward needs the operands whenever there is a graph.
SAVES_ALWAYS = _names(
    "pow square norm abs log sin cos mse_loss smooth_l1_loss softplus conv1d conv2d conv3d conv_transpose2d layer_norm"
)
#: Backward always needs the divisor.
DIVISIONS = _names("truediv div")
#: Autocast runs them on a cached low-precision copy of a weight.
AUTOCAST_OPERATIONS = _names("linear matmul mm bmm addmm conv1d conv2d conv3d conv_transpose2d")
REDUCTIONS = _names("sum mean norm")
INITIAL_VALUES = _names("zeros zeros_like new_zeros ones empty randn rand")


@dataclass(frozen=True)
class Layer:
    """A layer with weights."""

    #: When its graph holds on to the weight.
    saves: Literal["always", "for the input", "never"]
    autocast_caches: bool
    #: For a recurrent layer: whether it takes one step or a whole sequence.
    recurrent: Literal["cell", "sequence"] | None = None
    #: Whether its backward reads the weight through the parameter, and so sees `p.data = new`.
    follows_rebinding: bool = False


def _layers(names: str, layer: Layer) -> dict[str, Layer]:
    return {f"torch.nn.{name}": layer for name in names.split()}


_CONVOLUTIONS = "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d LazyConv1d LazyConv2d LazyConv3d"
_COMPOSITES = (
    "MultiheadAttention Transformer TransformerEncoder TransformerDecoder TransformerEncoderLayer "
    "TransformerDecoderLayer"
)
LAYERS = {
    **_layers("Linear LazyLinear", Layer("for the input", True)),
    **_layers(_CONVOLUTIONS, Layer("always", True, follows_rebinding=True)),
    **_layers(
        "LayerNorm GroupNorm BatchNorm1d BatchNorm2d BatchNorm3d", Layer("always", False, follows_rebinding=True)
    ),
    **_layers("SyncBatchNorm", Layer("always", False)),
    **_layers("RMSNorm Bilinear", Layer("for the input", False)),
    **_layers("Embedding EmbeddingBag", Layer("never", False)),
    **_layers(_COMPOSITES, Layer("always", True)),
    **_layers("RNN GRU LSTM", Layer("always", True, "sequence")),
    **_layers("RNNCell GRUCell LSTMCell", Layer("for the input", True, "cell")),
}
BATCH_NORMS = frozenset(f"torch.nn.{name}" for name in ("BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"))
SEQUENCES = frozenset({"torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ParameterList"})
MAPPINGS = frozenset({"torch.nn.ModuleDict", "torch.nn.ParameterDict"})
#: They hold the model as `.module`.
WRAPPERS = frozenset({"torch.nn.DataParallel", "torch.nn.DistributedDataParallel"})
#: What they return has the parameters of their first argument.
SAME_MODULE = frozenset({
    "torch.compile", "torch.jit.script", "torch.nn.SyncBatchNorm.convert_sync_batchnorm",
    "torch.nn.utils.spectral_norm", "torch.nn.utils.weight_norm",
    "torch.nn.utils.parametrizations.spectral_norm", "torch.nn.utils.parametrizations.weight_norm",
})  # fmt: skip

PARAMETER_NAMES = _names("weight bias in_proj_weight weight_orig weight_ih weight_hh weight_ih_l0 weight_hh_l0")
BUFFER_NAMES = _names("running_mean running_var")
