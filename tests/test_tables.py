"""Each entry of the model tables is a claim about torch. These tests run the real operation."""

import copy
import importlib
import itertools
import operator

import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from torchlint._models import naming, signatures, tables

OTHER = torch.zeros(4, 4)
ARGUMENTS = {
    "view": (16,), "view_as": (OTHER,), "unsqueeze": (0,), "unflatten": (0, (2, 2)), "transpose": (0, 1),
    "permute": (1, 0), "movedim": (0, 1), "swapaxes": (0, 1), "expand": (2, 4, 4), "broadcast_to": ((2, 4, 4),),
    "expand_as": (torch.zeros(2, 4, 4),), "narrow": (0, 0, 2), "select": (0, 1), "chunk": (2,), "split": (2,),
    "reshape": (16,), "reshape_as": (torch.zeros(16),), "to": ("cpu",), "type": (torch.float32,), "type_as": (OTHER,),
    "unsqueeze_": (0,), "tensor_split": (2,), "unfold": (0, 2, 4),
    **dict.fromkeys("transpose_ swapaxes_ swapdims_ swapdims moveaxis".split(), (0, 1)),
    **dict.fromkeys("eq ne lt le gt ge equal allclose isclose".split(), (OTHER,)), "multinomial": (1,),
    "new_tensor": ([1.0],),
}  # fmt: skip


def apply(tensor, name):
    member = getattr(tensor, name)
    result = member(*ARGUMENTS.get(name, ())) if callable(member) else member
    return result[0] if isinstance(result, tuple) else result


def shares(result, tensor):
    """By what matters: whether a write to the tensor shows in the result."""
    before = numpy.array(result.tolist())
    tensor.data.add_(1)
    return not numpy.array_equal(before, result.tolist())


@pytest.mark.parametrize("name", sorted(tables.VIEWS - {"cuda"}))
def test_views_share_storage(name):
    tensor = torch.rand(4, 4)
    result = apply(tensor, name)
    assert shares(result, tensor)
    assert (numpy.prod(result.shape) < 16) == (name in tables.PARTIAL_VIEWS)
    assert (numpy.prod(result.shape) > 16) == (name in tables.EXPANDING)


@pytest.mark.parametrize(
    ("strided", "name"), [*itertools.product(sorted(tables.STRIDED_VIEWS), ["contiguous", "flatten", "ravel"])]
)
def test_making_a_strided_view_contiguous_copies(strided, name):
    tensor = torch.rand(4, 4)
    assert not shares(apply(apply(tensor, strided), name), tensor)


@pytest.mark.parametrize("name", sorted(tables.OTHER_DTYPES))
def test_another_dtype_copies(name):
    tensor = torch.zeros(4, 4)
    assert tensor.to(getattr(torch, name)).data_ptr() != tensor.data_ptr()


def resolve(name):
    parts = name.split(".")
    for length in range(len(parts) - 1, 0, -1):
        try:
            found = importlib.import_module(".".join(parts[:length]))
        except ImportError:
            continue
        for part in parts[length:]:
            found = getattr(found, part)
        return found
    raise LookupError(name)


@pytest.mark.parametrize("name", sorted(tables.VIEW_FUNCTIONS))
def test_view_functions_share_storage(name):
    tensor = torch.rand(4, 4)
    assert shares(resolve(name)(tensor.numpy() if name.endswith("from_numpy") else tensor), tensor)


@pytest.mark.parametrize("name", sorted(tables.COPIES))
def test_copies_have_storage_of_their_own(name):
    tensor = torch.rand(4, 4)
    special = {
        "deepcopy": lambda: copy.deepcopy(tensor),
        "parameters_to_vector": lambda: nn.utils.parameters_to_vector([tensor]),
    }
    if name in special:
        result = special[name]()
    else:
        result = apply(tensor, name) if hasattr(tensor, name) else getattr(torch, name)([tensor])
    assert not shares(result, tensor)


@pytest.mark.parametrize(
    "take",
    [
        lambda m: m.state_dict()["weight"],
        lambda m: copy.copy(m).weight,
        lambda m: copy.copy(m.weight.data),
        lambda m: nn.Parameter(m.weight.detach()),
        lambda m: nn.Embedding.from_pretrained(m.weight.data).weight,
        lambda m: m.weight[0],
        lambda m: m.to("cpu").weight,
    ],
)
def test_other_ways_to_share(take):
    model = nn.Linear(4, 4)
    assert shares(take(model), model.weight)


def test_assigning_loads_and_vectors_share():
    source, target, vector = nn.Linear(4, 4), nn.Linear(4, 4), torch.rand(20)
    target.load_state_dict(source.state_dict(), assign=True)
    assert shares(target.weight, source.weight)
    nn.utils.vector_to_parameters(vector, target.parameters())
    assert shares(target.weight, vector)


@pytest.mark.parametrize("name", sorted(tables.NOT_WRITING))
def test_some_underscore_methods_leave_the_values(name):
    tensor = torch.rand(4, 4)
    before = sorted(tensor.flatten().tolist())
    apply(tensor, name)
    assert sorted(tensor.flatten().tolist()) == before


@pytest.mark.parametrize(
    "name", sorted(n for n in tables.NOT_DIFFERENTIABLE - {"float", "bernoulli"} if hasattr(torch.Tensor, n))
)
def test_no_gradient_flows(name):
    tensor = torch.rand(1, 1, requires_grad=True) + 1
    result = getattr(tensor, name)(*(a[:1, :1] if a is OTHER else a for a in ARGUMENTS.get(name, ())))
    assert not getattr(result, "requires_grad", False)


def test_listed_members_exist():
    names = tables.PLAIN_METHODS - tables.NOT_DIFFERENTIABLE | tables.METADATA_METHODS | tables.METADATA_ATTRIBUTES
    names |= tables.INITIAL_VALUES | tables.REDUCTIONS
    assert [name for name in names if not hasattr(torch.Tensor, name) and not hasattr(torch, name)] == []
    layers = [nn.Linear(1, 1), nn.MultiheadAttention(1, 1), nn.GRU(1, 1), nn.GRUCell(1, 1), nn.BatchNorm1d(1)]
    layers.append(nn.utils.spectral_norm(nn.Linear(1, 1)))
    assert {name for layer in layers for name, _ in layer.named_parameters()} >= tables.PARAMETER_NAMES
    assert {name for layer in layers for name, _ in layer.named_buffers()} >= tables.BUFFER_NAMES
    assert all(issubclass(resolve(kind), nn.Module) for kind in tables.SEQUENCES | tables.MAPPINGS | tables.BATCH_NORMS)


def backward_raises(loss, write):
    with torch.no_grad():
        write()
    try:
        loss.backward()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return True
    return False


OPERATIONS = {
    "mul": lambda w, x: w * x, "matmul": torch.matmul, "mm": torch.mm, "mv": lambda w, x: torch.mv(w, x[0]),
    "bmm": lambda w, x: torch.bmm(w[None], x[None]), "dot": lambda w, x: torch.dot(w[0], x[0]),
    "einsum": lambda w, x: torch.einsum("ij,jk->ik", w, x), "linear": lambda w, x: F.linear(x, w),
    "addmm": lambda w, x: torch.addmm(OTHER, x, w), "pow": lambda w, _: w**3, "mse_loss": F.mse_loss,
    "smooth_l1_loss": F.smooth_l1_loss, "softplus": lambda w, _: F.softplus(w),
    "layer_norm": lambda w, x: F.layer_norm(x[None], (4, 4), w),
}  # fmt: skip


def run_operation(name, fed_by_graph=False):
    """The weight, and a function that runs the operation on it."""
    if name.startswith("conv"):
        ones = [1] * int(name[-2])
        weight, data = torch.rand(4, 4, *ones, requires_grad=True), torch.rand(1, 4, *ones, requires_grad=fed_by_graph)
        return weight, lambda: getattr(F, name)(data, weight)
    shape = (1, 4, 4) if name == "bmm" else (4, 4)
    weight, data = torch.rand(shape, requires_grad=True), torch.rand(shape, requires_grad=fed_by_graph)
    operation = torch.bmm if name == "bmm" else OPERATIONS.get(name, lambda w, _: getattr(w, name)())
    return weight, lambda: operation(weight, data)


@pytest.mark.parametrize("fed_by_graph", [False, True])
@pytest.mark.parametrize("name", sorted(tables.SAVES_ALWAYS | tables.SAVES_FOR_OTHERS))
def test_what_operations_save(name, fed_by_graph):
    weight, run = run_operation(name, fed_by_graph)
    assert backward_raises(run().sum(), lambda: weight.add_(1)) == (name in tables.SAVES_ALWAYS or fed_by_graph)


@pytest.mark.parametrize("name", sorted(tables.DIVISIONS))
def test_a_division_saves_its_divisor(name):
    weight, divide = torch.rand(4, requires_grad=True), getattr(operator, name, torch.div)
    assert backward_raises(divide(torch.ones(4), weight).sum(), lambda: weight.add_(1))


@pytest.mark.parametrize("name", ["data", "detach", "numpy"])
def test_which_writes_escape_the_version_check(name):
    weight = torch.rand(4, 4, requires_grad=True)
    alias = apply(weight.detach(), name)
    assert name in tables.DETACHING
    assert backward_raises(weight.square().sum(), lambda: alias.__iadd__(1)) == (name not in tables.UNTRACKED)


def is_stale(weights, run):
    with torch.autocast("cpu"):
        before = run()
        for weight in weights:
            weight.data.add_(torch.rand_like(weight))
        return torch.equal(before, run())


@pytest.mark.parametrize("name", sorted(tables.AUTOCAST_OPERATIONS))
def test_autocast_caches_operands(name):
    weight, run = run_operation(name)
    assert is_stale([weight], run)


def build_layer(kind, fed_by_graph=False):
    """A layer, its weights that are matrices (or else its `weight`), and a function that runs it."""
    name, cls = kind.removeprefix("torch.nn."), resolve(kind)
    rank = int(name[-2]) if name.endswith("d") else 0
    data = (torch.rand(3, 4, *[2] * rank) - 0.5).requires_grad_(fed_by_graph)
    small = {"dim_feedforward": 4, "dropout": 0.0}
    makers = {
        "LazyLinear": lambda: cls(4), "PReLU": cls, "GroupNorm": lambda: cls(2, 4), "Bilinear": lambda: cls(4, 4, 4),
        "MultiheadAttention": lambda: cls(4, 1), "Transformer": lambda: cls(4, 1, 1, 1, batch_first=True, **small),
        "TransformerEncoderLayer": lambda: cls(4, 1, **small), "TransformerDecoderLayer": lambda: cls(4, 1, **small),
        "TransformerEncoder": lambda: cls(nn.TransformerEncoderLayer(4, 1, **small), 1, enable_nested_tensor=False),
        "TransformerDecoder": lambda: cls(nn.TransformerDecoderLayer(4, 1, **small), 1),
    }  # fmt: skip
    sizes = (
        (4, 1) if name.startswith("LazyConv") else (4, 4, 1) if "Conv" in name else (4,) if "Norm" in name else (4, 4)
    )
    layer = makers.get(name, cls if name.startswith("LazyBatch") else lambda: cls(*sizes))()
    inputs = [data] * (
        3 if "Attention" in name else 2 if name in ("Bilinear", "Transformer") or "Decoder" in name else 1
    )
    inputs = [torch.tensor([[0, 1]])] if "Embedding" in name else inputs

    def run():
        output = layer(*inputs)
        return output[0] if isinstance(output, tuple) else output

    run()
    return layer, [p for p in layer.parameters() if p.ndim > 1] or [layer.weight], run


@pytest.mark.parametrize("fed_by_graph", [False, True])
@pytest.mark.parametrize("kind", sorted(tables.LAYERS))
def test_what_layers_save(kind, fed_by_graph):
    _, weights, run = build_layer(kind, fed_by_graph)
    expected = {"always": True, "for the input": fed_by_graph, "never": False}[tables.LAYERS[kind].saves]
    assert backward_raises(run().sum(), lambda: [weight.add_(1) for weight in weights]) == expected


@pytest.mark.parametrize("kind", sorted(tables.LAYERS))
def test_which_layers_autocast_caches(kind, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its bfloat16 LSTM needs a recent processor
    _, weights, run = build_layer(kind)
    # Attention slices its packed weight, and a slice is cast anew each time. One stale weight is enough.
    assert any(is_stale([weight], run) for weight in weights) == tables.LAYERS[kind].autocast_caches


@pytest.mark.parametrize("kind", sorted(kind for kind, layer in tables.LAYERS.items() if layer.follows_rebinding))
def test_backward_sees_rebound_data(kind):
    layer, _, run = build_layer(kind, fed_by_graph=True)
    inputs = []
    layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    output = run()
    loss = (output * torch.rand_like(output)).sum()
    (right,) = torch.autograd.grad(loss, inputs[0], retain_graph=True)
    layer.weight.data = layer.weight.data + 1
    assert not torch.allclose(right, torch.autograd.grad(loss, inputs[0])[0])


@pytest.mark.parametrize("kind", sorted(kind for kind, layer in tables.LAYERS.items() if layer.recurrent))
def test_where_recurrent_layers_return_their_state(kind):
    layer, data = resolve(kind)(4, 4), torch.rand(3, 4)
    first = layer(data)
    second = layer(data, hx=first if tables.LAYERS[kind].recurrent == "cell" else first[1])
    assert not torch.equal(first[0], second[0])


@pytest.mark.parametrize("name", sorted(tables.SAME_MODULE - {"torch.compile"}))
@pytest.mark.filterwarnings("ignore")
def test_transforms_keep_the_parameters(name):
    layer = nn.Linear(4, 4)
    assert any(parameter is layer.bias for parameter in resolve(name)(layer).parameters())


@pytest.mark.filterwarnings("ignore")
def test_autocast_to_float32_casts_nothing():
    _, weights, run = build_layer("torch.nn.Linear")
    with torch.autocast("cpu", dtype=torch.float32):
        before = run()
        weights[0].data.add_(1)
        assert not torch.equal(before, run())


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_module_shares_its_weights_and_has_its_own_mode():
    model = nn.Sequential(nn.Linear(4, 4))
    scripted = torch.jit.script(model).eval()
    assert next(scripted.parameters()) is model[0].weight
    assert all(layer.training for layer in model.modules())


@pytest.mark.filterwarnings("ignore")
def test_the_old_names_of_initializers_write_in_place():
    tensor = torch.zeros(4)
    nn.init.constant(tensor, 1)
    assert tensor.all()


@pytest.mark.parametrize("kind", sorted(tables.WEIGHT_RANKS))
def test_the_ranks_of_weights(kind):
    assert build_layer(kind)[0].weight.ndim == tables.WEIGHT_RANKS[kind]


@pytest.mark.parametrize("name", sorted(tables.PARAMETRIZING | tables.UNPARAMETRIZING))
def test_parametrizing_functions_take_a_module_and_a_name(name):
    assert signatures.CALLABLES[name].names[:2] in (("module", "name"), ("module", "tensor_name"))


def test_a_disabled_outer_region_keeps_the_cache_alive():
    _, weights, run = build_layer("torch.nn.Linear")
    with torch.autocast("cpu", enabled=False):
        outputs = []
        for _ in range(2):
            with torch.autocast("cpu"):
                outputs.append(run())
            weights[0].data.add_(1)
    assert torch.equal(*outputs)


def test_an_inner_region_inherits_the_cache_setting():
    with torch.autocast("cpu", cache_enabled=False):
        assert not is_stale(*build_layer("torch.nn.Linear")[1:])


@pytest.mark.parametrize(
    "name",
    [
        "torch.nn.modules.linear.Linear", "torch.nn.parameter.Parameter", "torch.nn.parallel.DataParallel",
        "torch.optim.adam.Adam", "torch.amp.autocast", "torch.autograd.grad_mode.no_grad",
        "torch.nn.utils.clip_grad.clip_grad_norm_", "lightning.pytorch.core.LightningModule",
        "lightning.fabric.Fabric", "accelerate.accelerator.Accelerator",
        "torch.distributed.distributed_c10d.all_reduce", "torch.distributed._composable.fsdp.fully_shard",
        "torch.distributed.fsdp.fully_sharded_data_parallel.FullyShardedDataParallel",
        "torch.distributed.checkpoint.state_dict_saver.save", "torch.distributed.checkpoint.state_dict_loader.load",
        "torch.distributed.optim.zero_redundancy_optimizer.ZeroRedundancyOptimizer",
    ],
)  # fmt: skip
def test_spellings_name_the_same_object(name):
    assert naming.canonical(name) != name
    assert resolve(naming.canonical(name)) is resolve(name)


@pytest.mark.parametrize("name", sorted(tables.PACKING))
def test_the_data_of_a_packed_sequence_keeps_its_graph(name):
    steps = torch.ones(2, 1, requires_grad=True) * 2
    given = {"pack_sequence": ([steps],), "PackedSequence": (steps, torch.tensor([1, 1]))}.get(name, (steps, [2]))
    packed = getattr(torch.nn.utils.rnn, name)(*given)
    assert packed.data is packed[0] and packed.data.grad_fn is not None
