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
RANK = "rank"  # the number of this process
MAIN_PROCESS = "main process"  # true on rank 0 alone
HAS_GRADIENTS = "has gradients"  # `zero_grad` was called on it: a module or an optimizer
WEIGHT_ROLES = frozenset({PARAMETER, BUFFER, LEAF, GRADIENT})

#: The result shares the receiver's storage.
WHOLE_VIEWS = _names("detach numpy view view_as squeeze unsqueeze unflatten")
#: The same, but the result is no longer contiguous.
STRIDED_VIEWS = _names("t transpose permute movedim moveaxis swapaxes swapdims T mT expand expand_as broadcast_to")
#: The same, for a part of the storage.
PARTIAL_VIEWS = _names("narrow select diagonal chunk split tensor_split unbind unfold")
#: Where `dim` stands. Along any dimension but the first, the part is not contiguous.
DIMENSION_POSITIONS = {"narrow": 0, "select": 0, "unbind": 0, "chunk": 1, "split": 1, "tensor_split": 1}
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
    "numpy.asanyarray": "asarray", "torch.asarray": "as_tensor",
    "numpy.squeeze": "squeeze",  # it calls the tensor's own method
}  # fmt: skip
#: The views that turn a tensor into numpy's array, and back.
TO_ARRAY = _names("numpy asarray")
TO_TENSOR = _names("from_numpy as_tensor Tensor")
#: Functions of numpy that do what the array's method of the same name does.
ARRAY_FUNCTIONS = _names("ravel reshape transpose swapaxes")
#: The methods by which an array changes itself. A tensor's `sort` gives a new one.
ARRAY_WRITES = _names("sort partition fill put")
#: The result has the values of the operands, in storage of its own.
COPIES = _names("clone deepcopy cat stack concat hstack vstack parameters_to_vector half double bfloat16")
INTEGER_DTYPES = _names("long int64 int int32 short int16 int8 uint8 bool")
OTHER_DTYPES = INTEGER_DTYPES | _names(
    "half float16 bfloat16 double float64 cfloat complex64 cdouble complex128 float8_e4m3fn float8_e5m2"
)
DTYPE_SPELLINGS = {"float32": "float", "byte": "uint8", "char": "int8"}

#: No gradient flows from the result to the operands.
NOT_DIFFERENTIABLE = _names(
    "item tolist argmax argmin argsort long int bool byte short eq ne lt le gt ge equal allclose isclose isnan isinf "
    "isfinite nonzero any all multinomial bernoulli one_hot tensor deepcopy sample str repr format print range float "
    "new_tensor astype"
)
#: They look at a tensor's form, and not at its values.
METADATA_METHODS = _names(
    "size dim ndimension numel nelement element_size is_contiguous is_floating_point stride get_device "
    "new new_zeros new_ones new_empty new_full zeros_like ones_like empty_like full_like rand_like randn_like data_ptr"
)
#: They take at most the form, the type and the device of their receiver. Each has the arguments whose values it reads.
BLIND_TO_THE_RECEIVER = dict.fromkeys(METADATA_METHODS, slice(0)) | {"new_tensor": slice(1, None)}
METADATA_ATTRIBUTES = _names("shape ndim dtype device is_cuda is_sparse is_leaf layout")
PLAIN_METHODS = (NOT_DIFFERENTIABLE - {"sample"}) | _names(
    "abs add addcdiv addcmul addmm bmm ceil clamp clamp_max clamp_min clip clone cos cumsum div dot exp flip floor "
    "gather index_select lerp log log1p log_softmax logsumexp masked_fill masked_select matmul max mean min mm mul "
    "mv neg norm pow prod reciprocal relu repeat repeat_interleave roll round rsqrt scatter sigmoid sign sin softmax "
    "sort sqrt square std sub sum tanh topk var where"
)
RESHAPING_IN_PLACE = _names("squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_")
#: They end in an underscore, and leave the values as they are.
NOT_WRITING = RESHAPING_IN_PLACE | _names("requires_grad_ detach_ share_memory_")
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
#: Backward needs the result.
SAVES_RESULT = _names("relu sigmoid tanh exp expm1 sqrt rsqrt reciprocal softmax log_softmax norm std logsumexp prod")
#: Backward needs the first operand. Run in place, the first five keep their result instead.
SAVES_INPUT = _names("leaky_relu elu selu celu rrelu gelu silu mish hardswish clamp max_pool2d")
SAVES_RESULT_IN_PLACE = _names("relu leaky_relu elu selu celu rrelu")
#: The second member of the result holds positions, and has no gradient.
WITH_INDICES = _names("max min topk sort median mode kthvalue")
#: The result has the shape of the first operand.
ELEMENTWISE = _names(
    "relu sigmoid tanh exp expm1 sqrt rsqrt reciprocal softmax log_softmax leaky_relu elu selu celu rrelu gelu silu "
    "mish hardswish softplus abs neg log log1p square sin cos sign clamp clip clone round floor ceil dropout"
)
#: They compare a prediction and a target element by element, and broadcast them if their shapes differ.
ELEMENTWISE_LOSSES = _names("mse_loss l1_loss smooth_l1_loss huber_loss kl_div poisson_nll_loss")
LOSSES = ELEMENTWISE_LOSSES | _names("cross_entropy nll_loss binary_cross_entropy binary_cross_entropy_with_logits")
#: They drop elements unless told `training=False`.
DROPOUTS = _names("dropout dropout1d dropout2d dropout3d")
#: They make a tensor of the size that they are given.
SIZED_FACTORIES = _names("zeros ones empty rand randn")
FACTORIES = SIZED_FACTORIES | _names(
    "tensor as_tensor from_numpy full randint arange linspace eye randperm cat stack "
    "zeros_like ones_like empty_like full_like rand_like randn_like"
)
#: Methods that leave their tensor as it is. Of common objects, only tensors and arrays have the first group.
TENSOR_ONLY_METHODS = _names(
    "masked_fill masked_scatter index_fill index_add index_copy scatter_add unsqueeze squeeze clamp clamp_min "
    "clamp_max contiguous permute type_as view_as expand_as softmax log_softmax sigmoid tanh relu "
    "addcmul addcdiv lerp nan_to_num triu tril"
)
OUT_OF_PLACE_METHODS = TENSOR_ONLY_METHODS | _names(
    "to detach cuda cpu half float double bfloat16 long int bool type view transpose t flatten expand repeat "
    "reshape flip roll add sub mul div pow neg abs exp log sqrt clip round scatter clone sort"
)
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


def _of_each_rank(*stems: str) -> str:
    return " ".join(f"{lazy}{stem}{rank}d" for stem in stems for lazy in ("", "Lazy") for rank in (1, 2, 3))


_CONVOLUTIONS = _of_each_rank("Conv", "ConvTranspose")
_BATCH_NORMS = _of_each_rank("BatchNorm")
_COMPOSITES = (
    "MultiheadAttention Transformer TransformerEncoder TransformerDecoder TransformerEncoderLayer "
    "TransformerDecoderLayer"
)
LAYERS = {
    **_layers("Linear LazyLinear", Layer("for the input", True)),
    **_layers(_CONVOLUTIONS, Layer("always", True, follows_rebinding=True)),
    **_layers(f"LayerNorm GroupNorm {_BATCH_NORMS}", Layer("always", False, follows_rebinding=True)),
    **_layers("PReLU", Layer("always", True)),
    **_layers("SyncBatchNorm", Layer("always", False)),
    **_layers("RMSNorm Bilinear", Layer("for the input", False)),
    **_layers("Embedding EmbeddingBag", Layer("never", False)),
    **_layers(_COMPOSITES, Layer("always", True)),
    **_layers("RNN GRU LSTM", Layer("always", True, "sequence")),
    **_layers("RNNCell GRUCell LSTMCell", Layer("for the input", True, "cell")),
}
BATCH_NORMS = frozenset(f"torch.nn.{name}" for name in (*_BATCH_NORMS.split(), "SyncBatchNorm"))
#: The number of dimensions of a layer's `weight`.
WEIGHT_RANKS = {
    **{f"torch.nn.{name}": 1 for name in f"GroupNorm PReLU SyncBatchNorm {_BATCH_NORMS}".split()},
    **{f"torch.nn.{name}": 2 for name in ("Linear", "LazyLinear", "Embedding", "EmbeddingBag")},
    **{f"torch.nn.{name}": int(name[-2]) + 2 for name in _CONVOLUTIONS.split()},
    # Nearly always, these two normalize over one dimension.
    **{f"torch.nn.{name}": 1 for name in ("LayerNorm", "RMSNorm")},
}
#: A pattern for the stock networks that are built with batch norm.
NETWORKS_WITH_BATCH_NORM = r"torchvision\.models\.(\w+\.)?((wide_)?resne|densenet|mobilenet|efficientnet|vgg\d+_bn)\w*"
DROPOUT_LAYERS = frozenset(
    f"torch.nn.{name}" for name in "Dropout Dropout1d Dropout2d Dropout3d AlphaDropout FeatureAlphaDropout".split()
)
#: Layers that hold a dropout: where its rate stands among their arguments, and its default.
DROPOUT_RATES = {
    **dict.fromkeys(DROPOUT_LAYERS, (0, "p", 0.5)),
    **dict.fromkeys(("torch.nn.TransformerEncoderLayer", "torch.nn.TransformerDecoderLayer"), (3, "dropout", 0.1)),
    "torch.nn.Transformer": (5, "dropout", 0.1),
    "torch.nn.MultiheadAttention": (2, "dropout", 0.0),
    **dict.fromkeys(("torch.nn.LSTM", "torch.nn.GRU"), (5, "dropout", 0.0)),
    "torch.nn.RNN": (6, "dropout", 0.0),
}
#: The function that a layer without weights applies.
LAYER_FUNCTIONS = {
    f"torch.nn.{layer}": function
    for layer, function in (
        pair.split(":")
        for pair in (
            "ReLU:relu Sigmoid:sigmoid Tanh:tanh Softmax:softmax LogSoftmax:log_softmax LeakyReLU:leaky_relu ELU:elu "
            "SELU:selu CELU:celu GELU:gelu SiLU:silu Mish:mish Hardswish:hardswish Softplus:softplus Dropout:dropout "
            "MSELoss:mse_loss L1Loss:l1_loss SmoothL1Loss:smooth_l1_loss HuberLoss:huber_loss KLDivLoss:kl_div "
            "PoissonNLLLoss:poisson_nll_loss CrossEntropyLoss:cross_entropy NLLLoss:nll_loss "
            "BCELoss:binary_cross_entropy BCEWithLogitsLoss:binary_cross_entropy_with_logits"
        ).split()
    )
}
#: They give a `PackedSequence`, whose `data` is a field and keeps the graph.
PACKING = _names("pack_padded_sequence pack_sequence PackedSequence")
#: Where `inplace` stands among a layer's arguments.
INPLACE_POSITIONS = {
    **{f"torch.nn.{name}": 0 for name in "ReLU ReLU6 SELU SiLU Mish Hardswish Hardsigmoid".split()},
    **{f"torch.nn.{name}": 1 for name in "LeakyReLU ELU CELU Dropout Dropout1d Dropout2d Dropout3d".split()},
    **{f"torch.nn.{name}": 2 for name in "RReLU Hardtanh Threshold".split()},
}
LOAD = "torch.load"
#: A framework's methods that restore all that it has taken charge of.
RESTORING_METHODS = _names("load_state load_checkpoint")
#: They carry nothing from one step to the next, unless they are given a momentum.
STATELESS_OPTIMIZERS = frozenset({"torch.optim.SGD"})
SEQUENCES = frozenset({"torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ParameterList"})
MAPPINGS = frozenset({"torch.nn.ModuleDict", "torch.nn.ParameterDict"})
#: They hold the model as `.module`.
DDP = "torch.nn.DistributedDataParallel"
FSDP = "torch.distributed.fsdp.FullyShardedDataParallel"
DEEPSPEED_ENGINE = "deepspeed.DeepSpeedEngine"
WRAPPERS = frozenset({"torch.nn.DataParallel", DDP, FSDP, DEEPSPEED_ENGINE})
ZERO_OPTIMIZER = "torch.distributed.optim.ZeroRedundancyOptimizer"
DATA_LOADER = "torch.utils.data.DataLoader"
DISTRIBUTED_SAMPLER = "torch.utils.data.DistributedSampler"
COLLECTIVES = _names(
    "all_reduce all_gather all_gather_into_tensor all_gather_object all_to_all all_to_all_single barrier broadcast "
    "broadcast_object_list gather gather_object monitored_barrier new_group reduce reduce_scatter "
    "reduce_scatter_tensor scatter scatter_object_list all_reduce_coalesced all_gather_single reduce_scatter_single "
    "_all_gather_base _reduce_scatter_base new_subgroups"
)
#: What they return is their first argument, or acts as it does.
SAME_MODULE = frozenset({"torch.compile", "torch.nn.SyncBatchNorm.convert_sync_batchnorm"})
#: They return their module, in which a weight is from then on computed from other parameters.
PARAMETRIZING = frozenset(
    f"torch.nn.utils.{name}"
    for name in (
        "spectral_norm weight_norm parametrizations.spectral_norm parametrizations.weight_norm "
        "parametrizations.orthogonal parametrize.register_parametrization prune.l1_unstructured prune.ln_structured "
        "prune.random_unstructured prune.random_structured prune.custom_from_mask"
    ).split()
)
#: They make it a parameter again.
UNPARAMETRIZING = frozenset(
    f"torch.nn.utils.{name}"
    for name in "remove_spectral_norm remove_weight_norm parametrize.remove_parametrizations prune.remove".split()
)

PARAMETER_NAMES = _names("weight bias in_proj_weight weight_orig weight_ih weight_hh weight_ih_l0 weight_hh_l0")
BUFFER_NAMES = _names("running_mean running_var")
