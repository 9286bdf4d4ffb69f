"""For the rules on ranks, scripts that `check` flags, and whose bug is on only at run time.

It is on where the script lies in a folder named `on`. Each starts two gloo ranks on loopback, unless it is given a
rank, and saves each rank's final weights in the folder OUT, if that is set.
"""

from switched import UNREACHED
from switched_models import MEND, indented

SCRIPT = """\
import os, pathlib, sys
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

HERE = pathlib.Path(__file__)
BUG, NAME = HERE.parent.name == "on", HERE.parent.name + "-" + HERE.name
OUT = pathlib.Path(os.environ.get("OUT", ".")).resolve()
GROUPS = []
os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"


def work(rank):
    dist.init_process_group("gloo", init_method=f"file://{{OUT / NAME}}.store", rank=rank, world_size=2)
    GROUPS.append(dist.group.WORLD)  # gloo can deadlock if a DDP wrapper is the last to let go of its group
    torch.manual_seed(rank)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, data = nn.Linear(4, 1).to(device), torch.randn(8, 2, 4).to(device)
{body}
    torch.save({{"weights": model.state_dict(), "random": torch.rand(1)}}, OUT / f"{{NAME}}-{{rank}}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ:
        work(int(os.environ["RANK"]))
    else:
        {launch}
"""
WRAP = "parallel = DistributedDataParallel(model)\noptimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
STEP = "optimizer.zero_grad()\nparallel(batch).square().mean().backward()\noptimizer.step()\n"
#: A fork spares each rank the import of torch.
FORK = 'torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")'
SPAWN = "torch.multiprocessing.spawn(work, nprocs=2)"
TORCHRUN = """\
import socket, torch.distributed.run as torchrun
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        torchrun.main(["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", __file__])"""


def script(body, launch=FORK):
    return SCRIPT.format(body=indented(body), launch=launch) + UNREACHED


TRAIN = "for batch in data:\n" + indented(STEP)
LONE_CALL = "total = torch.ones(3)\nif rank == 0:\n    dist.all_reduce(total)\n"
BODIES = {
    "tl701": WRAP
    + "sampler = DistributedSampler(data)\nloader = DataLoader(data, sampler=sampler)\n"
    + "print(next(iter(loader)))\nfor epoch in range(3):\n"
    + indented(MEND("sampler.set_epoch(epoch)") + "for batch in loader:\n" + indented(STEP)),
    "tl702": WRAP + LONE_CALL + MEND("rank and dist.all_reduce(total)") + TRAIN,
    "tl703": WRAP
    + "for batch in data:\n"
    + indented(MEND("parallel(batch)") + STEP.replace("parallel(batch)", "parallel.module(batch)")),
}
SWITCHED = {f"{side}/{name}.py": script(body) for side in ("on", "off") for name, body in BODIES.items()}
EVIDENCE = {
    "on/tl701.py": "the same order of 4 samples, [",
    "on/tl702.py": "rank 0 made `all_reduce` on 12 bytes (tl702.py:25) and rank 1 made a collective of DDP's",
    "on/tl703.py": "applied to `weight` a gradient of norm",
}

#: Each rank would wait for half an hour.
HANGS = {
    "spawned.py": script(LONE_CALL + "dist.barrier()\n", SPAWN),
    "under_torchrun.py": script(LONE_CALL + "dist.barrier()\n", TORCHRUN),
}
#: The flagged call is right, and its partner fails before it gets there.
CRASHES = script(LONE_CALL + "exec('rank and 1 / 0')\n" + MEND("rank and dist.all_reduce(total)"))

IMPORTS = "".join(SCRIPT.splitlines(keepends=True)[:6])
#: Code that starts no process group.
UNGROUPED = {
    "function.py": IMPORTS
    + "def report(rank, total):\n    if rank == 0:\n        print(total)\n        dist.barrier()\n",
    "sampler.py": IMPORTS
    + "def fit(model, optimizer, data):\n"
    + indented("loader = DataLoader(data, sampler=DistributedSampler(data))\n")
    + indented("for epoch in range(2):\n" + indented("for batch in loader:\n" + indented(indented(STEP)))).replace(
        "parallel(", "model("
    ),
    "one_worker_for_each_gpu.py": IMPORTS
    + "def work(rank, world_size):\n"
    + indented('dist.init_process_group("nccl", rank=rank, world_size=world_size)\nif rank:\n    dist.barrier()\n')
    + 'if __name__ == "__main__":\n    gpus = torch.cuda.device_count()\n'
    + "    torch.multiprocessing.spawn(work, args=(gpus,), nprocs=gpus)\n",
    "for_torchrun.py": IMPORTS
    + 'dist.init_process_group("nccl")\nlocal = int(os.environ["LOCAL_RANK"])\ntorch.cuda.set_device(local)\n'
    + "model, data = nn.Linear(4, 1).to(local), torch.randn(8, 2, 4).cuda(local)\n"
    + WRAP.replace("(model)", "(model, device_ids=[local])")
    + TRAIN.replace("parallel(", "model("),
}
