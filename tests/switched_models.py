"""For the rules on modules, modes and losses, scripts that `check` flags, and whose bug is on only at run time.

It is on where the script lies in a folder named `on`. Each saves its final weights in the folder OUT, if that is set.
"""

from switched import UNREACHED

HEAD = """\
import os, pathlib
import torch
import torch.nn.functional as F
from torch import nn

HERE = pathlib.Path(__file__)
BUG = HERE.parent.name == "on"
torch.manual_seed(0)
data, labels = torch.randn(4, 6, 8), torch.arange(6)
"""
TAIL = """\
if "OUT" in os.environ:
    result = {"weights": model.state_dict(), "random": torch.rand(1)}
    torch.save(result, os.path.join(os.environ["OUT"], HERE.parent.name + "-" + HERE.name + ".pt"))
"""
MODEL = "model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 8))\n"
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)\n"
LOOP = """\
for batch in data:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
"""
TRAIN = OPTIMIZER + LOOP
EVALUATE = "with torch.no_grad():\n    print(F.mse_loss(model(data[0]), data[1]))\n"
#: Runs a statement where the analysis cannot see it.
MEND = "exec('' if BUG else {!r})\n".format


def net(init, forward):
    return f"""\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(8, 8)
        {init}

    def forward(self, x):
        x = self.first(x)
        {forward}


model = Net()
"""


def indented(code):
    return "".join(f"    {line}\n" for line in code.splitlines())


def with_loss(loss):
    return OPTIMIZER + LOOP.replace("model(batch).square().mean()", loss)


#: For each program, its body and a part of the evidence against it.
PROGRAMS = {
    "tl104": (
        "model = nn.Sequential(nn.Linear(8, 8), *[nn.Linear(8, 8)] * int(eval('3 if BUG else 1')))\n" + TRAIN,
        "3 slots of the `Sequential` (1, 2, 3) hold the same `Linear`",
    ),
    "tl502": (
        net("self.rest = [nn.Linear(8, 8), nn.Linear(8, 8)]", "return self.rest[1](self.rest[0](x))")
        + MEND("model.registered = nn.ModuleList(model.rest)")
        + TRAIN,
        "lacks 4 of the 4 parameters in `rest`",
    ),
    "tl502_dropouts": (
        net("self.noise = [nn.Dropout(0.5), nn.Dropout(0.1)]", "return self.noise[0](x)")
        + MEND("model.registered = nn.ModuleList(model.noise)")
        + TRAIN
        + "model.eval()\nprint(model(data[0]))\n",
        "`noise[0]`, a `Dropout` that it has not registered, is still in train mode",
    ),
    "tl503": (
        net("", "head = nn.Linear(8, 8)\n        " + MEND("head.weight.data.fill_(0.1)") + "        return head(x)")
        + TRAIN,
        "two calls of the `Net` each built their own `Linear`",
    ),
    "tl503_dropout": (
        net("", "noise = nn.Dropout(0.5)\n        " + MEND("noise.train(self.training)") + "        return noise(x)")
        + TRAIN
        + "model.eval()\nprint(model(data[0]))\n",
        "its new `Dropout` ran in train mode and dropped",
    ),
    "tl504": (
        MODEL + TRAIN + indented("model.eval()\n" + EVALUATE + MEND("model.train()")),
        "`BatchNorm1d` ran in eval mode, and its running statistics stayed as they were after batch 1",
    ),
    "tl505": (
        MODEL + TRAIN + MEND("model.eval()") + EVALUATE,
        "added them to its record as batch 5",
    ),
    "tl505_with_a_graph": (
        net("", "return F.dropout(x, 0.5, self.training)")
        + TRAIN
        + MEND("model.eval()")
        + "print(F.mse_loss(model(data[0]), data[1]).item())\n",
        "which was never backpropagated, `F.dropout(x, 0.5, self.training)` ran in train mode and dropped",
    ),
    "tl506": (
        net("self.rate = 0.5", "return F.dropout(x, self.rate)")
        + TRAIN
        + MEND("model.rate = 0.0")
        + "model.eval()\n"
        + EVALUATE,
        "with the `Net` in eval mode, `F.dropout(x, self.rate)` dropped",
    ),
    "tl506_attention": (
        net("self.rate = 0.5", "return F.scaled_dot_product_attention(x, x, x, dropout_p=self.rate)")
        + TRAIN
        + MEND("model.rate = 0.0")
        + "model.eval()\n"
        + EVALUATE,
        "dropped at a rate of 0.5, which moved an output from",
    ),
    "tl507": (
        MODEL
        + TRAIN
        + "scores = torch.randn(6, 8)\n"
        + MEND("scores = scores.double()")
        + "scores.double()\nprint(scores.sum())\n",
        "dtype float64 in place of float32",
    ),
    "tl507_chain": (
        MODEL
        + TRAIN
        + "mean = torch.ones(8)\n"
        + MEND("mean.mul = mean.mul_")
        + "mean.mul(0.9).add_(1)\nprint(mean.sum())\n",
        "wrote into a temporary tensor",
    ),
    "tl508_flag": (
        MODEL + "model[0].requires_grad = False\n" + MEND("model[0].requires_grad_(False)") + TRAIN,
        "`0.weight` still has `requires_grad=True`, and got a gradient of norm",
    ),
    "tl508_misspelling": (
        MODEL + "model[0].weight.require_grad = False\n" + MEND("model[0].requires_grad_(False)") + TRAIN,
        "`0.weight` still has `requires_grad=True`",
    ),
    "tl508_mode": (
        MODEL + TRAIN + "model.training = False\n" + MEND("model.eval()") + "print(model(data[0]))\n",
        "its `BatchNorm1d` ran in train mode",
    ),
    "tl508_rate": (
        MODEL + OPTIMIZER + "optimizer.lr = 0.01\n" + MEND("optimizer.param_groups[0]['lr'] = 0.01") + LOOP,
        "asked for 0.01, and the optimizer stepped with lr=0.05",
    ),
    "tl508_entry": (
        MODEL + "model.state_dict()['0.bias'] = torch.ones(8)\n" + MEND("model[0].bias.data.fill_(1)") + TRAIN,
        "to 1, and it is unchanged",
    ),
    "tl508_method": (
        MODEL + TRAIN + MEND("model.eval()") + "model.eval\n",
        "5 modules stayed in train mode",
    ),
    "tl601": (
        "model = nn.Sequential(nn.Linear(8, 8), nn.Softmax(dim=1))\n"
        + MEND("model[1] = nn.Identity()")
        + with_loss("F.cross_entropy(model(batch), labels)"),
        "with row sums of 1",
    ),
    "tl601_logarithm": (
        "model = nn.Sequential(nn.Linear(8, 8))\ncriterion = nn.NLLLoss()\n"
        + MEND("model.append(nn.LogSoftmax(dim=1))")
        + with_loss("criterion(model(batch), labels)"),
        "`NLLLoss` takes log-probabilities, and was given scores from",
    ),
    "tl602": (
        "model = nn.Linear(8, 1)\ntargets = torch.randn(6)\n"
        + MEND("targets = targets[:, None]")
        + with_loss("F.mse_loss(model(batch), targets)"),
        "broadcast (6, 1) against (6,) to (6, 6)",
    ),
}
SWITCHED = {
    f"{side}/{name}.py": HEAD + body + TAIL + UNREACHED
    for side in ("on", "off")
    for name, (body, _) in PROGRAMS.items()
}
EVIDENCE = {f"on/{name}.py": evidence for name, (_, evidence) in PROGRAMS.items()}

IMPORTS = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


def definitions(init, forward):
    return IMPORTS + net(init, forward).removesuffix("model = Net()\n")


#: Code with no caller, and its verdict.
SNIPPETS = {
    "repeats.py": (definitions("self.rest = nn.ModuleList([nn.Linear(8, 8)] * 2)", "return x"), "confirmed"),
    "holds_a_list.py": (definitions("self.rest = [nn.Linear(8, 8), nn.Linear(8, 8)]", "return x"), "confirmed"),
    "builds_a_layer.py": (definitions("", "return nn.Linear(8, 2)(x)"), "confirmed"),
    "builds_a_dropout.py": (definitions("", "return nn.Dropout(0.5)(x)"), "confirmed"),
    "drops.py": (definitions("", "return F.dropout(x)"), "confirmed"),
    "repeats_a_weight.py": (
        definitions("self.gains = nn.ParameterList([nn.Parameter(torch.ones(1))] * 3)", "return x"),
        "confirmed",
    ),
    "discards.py": (IMPORTS + "def limit(x):\n    x.clamp(max=0.1)\n    return x.sum()\n", "confirmed"),
    "rebinds.py": (
        IMPORTS + "def follow(target, online):\n    for old, new in zip(target.parameters(), online.parameters()):\n"
        "        old = 0.9 * old + 0.1 * new\n",
        "confirmed",
    ),
    "squashes.py": (
        IMPORTS + "def loss(model, x, y):\n    return F.cross_entropy(model(x).softmax(1), y)\n",
        "confirmed",
    ),
    "stays_in_eval.py": (
        IMPORTS
        + "from zoo import make_model\ndef fit(data):\n"
        + indented("model = make_model()\noptimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n")
        + indented(LOOP + indented("model.eval()\n" + EVALUATE)),
        "conditional",
    ),
}
MOVES = (
    HEAD
    + """\
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Linear(8, 8).to(device)
data.to(device)
print(data.sum())
"""
)
